//! The records of the export that statistics sites read.

use muster_proto::{Earned, HostInfo, Profile, PublicTeam};

use crate::{
    managers::{credit, team_fields, user_fields},
    write::Xml,
};

pub const DECLARATION: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";

pub struct Host {
    pub id: i32,
    /// Unset if its owner hides their hosts.
    pub owner: Option<i32>,
    pub public_cpid: String,
    pub credit: Earned,
    pub description: HostInfo,
    /// Unix times.
    pub created_at: i64,
    pub contacted_at: i64,
}

pub enum Record {
    User(Box<Profile>),
    Team(PublicTeam),
    Host(Box<Host>),
    DeletedUser(i32, String),
    DeletedHost(i32, String),
}

impl Record {
    pub fn id(&self) -> i32 {
        match self {
            Self::User(user) => user.id,
            Self::Team(team) => team.id,
            Self::Host(host) => host.id,
            Self::DeletedUser(id, _) | Self::DeletedHost(id, _) => *id,
        }
    }
}

pub fn render(records: &[Record], now: f64) -> String {
    let mut xml = Xml::with_capacity(600 * records.len());
    for record in records {
        match record {
            Record::User(profile) => xml.element("user", |xml| user_fields(xml, profile, now)),
            Record::Team(team) => xml.element("team", |xml| team_fields(xml, team, now)),
            Record::Host(host) => xml.element("host", |xml| host_fields(xml, host, now)),
            Record::DeletedUser(id, cpid) => xml.element("user", |xml| {
                xml.leaf("id", id);
                xml.leaf("cpid", cpid);
            }),
            Record::DeletedHost(id, cpid) => xml.element("host", |xml| {
                xml.leaf("id", id);
                xml.leaf("host_cpid", cpid);
            }),
        }
    }
    xml.finish()
}

fn host_fields(xml: &mut Xml, host: &Host, now: f64) {
    let about = &host.description;
    xml.leaf("id", host.id);
    host.owner.into_iter().for_each(|owner| xml.leaf("userid", owner));
    credit(xml, Some(host.credit), now);
    for (name, text) in [
        ("p_vendor", &about.cpu_vendor),
        ("p_model", &about.cpu_model),
        ("os_name", &about.os),
        ("os_version", &about.os_version),
    ] {
        xml.leaf(name, text);
    }
    xml.leaf("create_time", host.created_at);
    xml.leaf("rpc_time", host.contacted_at);
    xml.leaf("ncpus", about.cpus);
    xml.leaf("p_fpops", about.flops);
    xml.leaf("m_nbytes", about.memory_bytes);
    xml.leaf("host_cpid", &host.public_cpid);
}

/// `counts` are by BOINC's names for them.
pub fn tables<'a>(now: f64, counts: &[(&str, i64)], total_credit: f64, apps: impl Iterator<Item = &'a str>) -> String {
    let tables = Xml::default().document("tables", |xml| {
        xml.leaf("update_time", now as i64);
        counts.iter().filter(|(_, count)| *count > 0).for_each(|(name, count)| xml.leaf(name, count));
        xml.leaf("total_credit", total_credit);
        xml.element("applications", |xml| {
            apps.for_each(|name| xml.element("application", |xml| xml.leaf("name", name)))
        });
    });
    format!("{DECLARATION}{tables}")
}
