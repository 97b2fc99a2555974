//! The rows of a BOINC database, as Muster's records.

use std::collections::HashMap;

use muster_proto::*;
use sqlx::{Row, mysql::MySqlRow};

/// Selects a row's id, age and credit, and then `rest`. Types differ from release to release, so numbers are cast.
macro_rules! earners {
    ($rest:literal) => {
        concat!(
            "SELECT id + 0e0, create_time + 0e0, greatest(total_credit, 0) + 0e0, greatest(expavg_credit, 0) + 0e0, ",
            "expavg_time + 0e0, ",
            $rest
        )
    };
}

pub const TEAMS: &str = earners!("name, description, userid + 0e0, joinable + 0e0 FROM team");
/// The consent to be selected follows.
pub const USERS: &str = earners!(
    "name, email_addr, passwd_hash, authenticator, cross_project_id, country, url, teamid + 0e0, show_hosts + 0e0, \
     project_prefs, "
);
/// A host that has been merged into another has no user.
pub const HOSTS: &str = earners!(
    "userid + 0e0, host_cpid, rpc_seqno + 0e0, rpc_time + 0e0, venue, max_results_day + 0e0, domain_name, os_name, \
     os_version, p_vendor, p_model, p_ncpus + 0e0, p_fpops + 0e0, m_nbytes + 0e0 \
     FROM host WHERE userid > 0 ORDER BY id"
);
pub const VERSIONS: &str = "SELECT v.id + 0e0, app.name, version_num + 0e0, platform.name, plan_class, pfc_n + 0e0, \
    pfc_avg + 0e0, (v.deprecated OR app.deprecated) + 0e0, v.beta + 0e0 \
    FROM app_version v JOIN app ON app.id = appid JOIN platform ON platform.id = platformid";
pub const STANDINGS: &str = "SELECT host_id + 0e0, app_version_id + 0e0, max_jobs_per_day + 0e0, \
    consecutive_valid + 0e0, pfc_n + 0e0, pfc_avg + 0e0, 0e0, et_n + 0e0, et_avg + 0e0, et_var + 0e0, \
    turnaround_n + 0e0, turnaround_avg + 0e0, turnaround_var + 0e0 FROM host_app_version";
pub const DELETIONS: &str = "SELECT 0e0, userid + 0e0, public_cross_project_id, create_time + 0e0 FROM user_deleted \
    UNION ALL SELECT 1e0, hostid + 0e0, public_cross_project_id, create_time + 0e0 FROM host_deleted";

/// Reads a row's columns in order. A null is 0, or empty.
pub struct Columns {
    row: MySqlRow,
    next: usize,
}

impl Columns {
    pub fn of(row: MySqlRow) -> Self {
        Self { row, next: 0 }
    }

    pub fn number(&mut self) -> sqlx::Result<f64> {
        self.next += 1;
        Ok(self.row.try_get::<Option<f64>, _>(self.next - 1)?.unwrap_or(0.0))
    }

    /// Without NULs, which Postgres refuses.
    pub fn text(&mut self) -> sqlx::Result<String> {
        self.next += 1;
        Ok(String::from_utf8_lossy(self.row.try_get::<Option<&[u8]>, _>(self.next - 1)?.unwrap_or_default())
            .replace('\0', ""))
    }

    fn id(&mut self) -> sqlx::Result<i32> {
        Ok(self.number()? as i32)
    }

    pub fn flag(&mut self) -> sqlx::Result<bool> {
        Ok(self.number()? > 0.0)
    }

    fn average(&mut self) -> sqlx::Result<Vec<f64>> {
        (0..3).map(|_| Ok(self.number()?.max(0.0))).collect()
    }
}

/// A record that begins as `earners!` selects, and goes on with these fields.
macro_rules! earner {
    ($kind:ident, $row:ident, { $($field:ident: $value:expr),* $(,)? }) => {
        $kind {
            id: $row.id()?, create_time: $row.number()?,
            credit: $row.number()?, recent_credit: $row.number()?, recent_time: $row.number()?,
            $($field: $value,)*
        }
    };
}

pub fn team(mut row: Columns) -> sqlx::Result<ImportedTeam> {
    Ok(earner!(ImportedTeam, row, {
        name: row.text()?,
        description: row.text()?,
        founder_id: row.id()?,
        is_open: row.flag()?,
    }))
}

/// Also says whether its preferences could be read.
pub fn volunteer(mut row: Columns, apps: &HashMap<i64, String>) -> sqlx::Result<(ImportedVolunteer, bool)> {
    let preferences;
    let mut account = earner!(ImportedVolunteer, row, {
        name: row.text()?,
        email: row.text()?,
        password_hash: row.text()?,
        account_key: row.text()?,
        cpid: row.text()?,
        country: row.text()?,
        url: row.text()?,
        team_id: row.id()?,
        shows_hosts: row.flag()?,
        beta: { preferences = row.text()?; false },
        preferences: HashMap::new(),
        is_public: row.flag()?,
        terms_time: row.number()?,
    });
    let Ok(read) = muster_boinc::preferences::read(&preferences, &HashMap::new(), |id| apps.get(&id).cloned()) else {
        return Ok((account, false));
    };
    (account.preferences, account.beta) = (read.venues, read.wants_beta);
    Ok((account, true))
}

pub fn host(mut row: Columns) -> sqlx::Result<ImportedHost> {
    Ok(earner!(ImportedHost, row, {
        volunteer_id: row.id()?,
        public_cpid: row.text()?,
        sequence: row.id()?,
        contact_time: row.number()?,
        venue: row.text()?,
        banned: row.number()? < 0.0,
        description: Some(description(&mut row)?),
    }))
}

fn description(row: &mut Columns) -> sqlx::Result<HostInfo> {
    Ok(HostInfo {
        name: row.text()?,
        os: row.text()?,
        os_version: row.text()?,
        cpu_vendor: row.text()?,
        cpu_model: row.text()?,
        cpus: row.number()? as u32,
        flops: row.number()?,
        memory_bytes: row.number()?,
        ..HostInfo::default()
    })
}

pub fn version(mut row: Columns) -> sqlx::Result<(ImportedVersion, VersionState)> {
    let version = ImportedVersion {
        id: row.number()? as i64,
        app: row.text()?,
        number: row.number()? as u32,
        platform: row.text()?,
        plan_class: row.text()?,
        samples: row.number()?,
        work_ratio: row.number()?,
    };
    let state = match (row.flag()?, row.flag()?) {
        (true, _) => VersionState::Deprecated,
        (_, true) => VersionState::Beta,
        _ => VersionState::Active,
    };
    Ok((version, state))
}

pub fn standing(mut row: Columns) -> sqlx::Result<ImportedStanding> {
    Ok(ImportedStanding {
        host_id: row.id()?,
        version_id: row.number()? as i64,
        quota: row.id()?.max(0),
        streak: row.id()?.max(0),
        work_ratio: row.average()?,
        pace: row.average()?,
        turnaround: row.average()?,
    })
}

pub fn deletion(mut row: Columns) -> sqlx::Result<ImportedDeletion> {
    Ok(ImportedDeletion { is_host: row.flag()?, id: row.id()?, public_cpid: row.text()?, time: row.number()? })
}
