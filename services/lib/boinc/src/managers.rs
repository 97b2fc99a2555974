//! What account managers and statistics sites are told.

use muster_proto::{DescribeServerResponse, Earned, GetProfileResponse, Population, Profile, PublicTeam};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{preferences, web::keeps_up, write::Xml};

pub(crate) fn credit(xml: &mut Xml, earned: Option<Earned>, now: f64) {
    let Earned { total, recent } = earned.unwrap_or_default();
    xml.leaf("total_credit", total);
    xml.leaf("expavg_credit", recent);
    xml.leaf("expavg_time", now as i64);
}

pub(crate) fn user_fields(xml: &mut Xml, profile: &Profile, now: f64) {
    xml.leaf("id", profile.id);
    xml.leaf("name", &profile.name);
    xml.leaf("create_time", profile.create_time.unwrap_or_default().seconds);
    credit(xml, profile.credit, now);
    xml.leaf("cpid", &profile.public_cpid);
    xml.leaf("country", &profile.country);
    xml.leaf("url", &profile.url);
    xml.leaf("teamid", profile.team_id);
    xml.leaf("has_profile", 0);
}

pub(crate) fn team_fields(xml: &mut Xml, team: &PublicTeam, now: f64) {
    xml.leaf("id", team.id);
    xml.leaf("type", 1);
    xml.leaf("name", &team.name);
    xml.leaf("create_time", team.create_time.unwrap_or_default().seconds);
    credit(xml, team.credit, now);
    xml.leaf("nusers", team.members);
    xml.leaf("description", &team.description);
}

pub fn success(root: &str) -> String {
    Xml::default().document(root, |xml| xml.flag("success"))
}

pub fn info(profile: &Profile) -> String {
    Xml::default().document("am_get_info_reply", |xml| {
        xml.flag("success");
        xml.leaf("id", profile.id);
        for (name, text) in [("name", &profile.name), ("country", &profile.country), ("url", &profile.url)] {
            xml.leaf(name, utf8_percent_encode(text, NON_ALPHANUMERIC));
        }
        xml.leaf("weak_auth", &profile.weak_key);
        xml.leaf("cpid", &profile.public_cpid);
        xml.leaf("create_time", profile.create_time.unwrap_or_default().seconds);
        xml.leaf("teamid", profile.team_id);
        xml.leaf("show_hosts", u8::from(profile.shows_hosts));
        ["has_profile", "send_email"].iter().for_each(|name| xml.leaf(name, 0));
        ["venue", "global_prefs"].iter().for_each(|name| xml.leaf(name, ""));
        xml.element("project_prefs", |xml| preferences::write_all(xml, &profile.preferences));
    })
}

pub fn user(found: &GetProfileResponse, now: f64) -> String {
    Xml::default().document("user", |xml| {
        found.profile.iter().for_each(|profile| user_fields(xml, profile, now));
        for host in &found.hosts {
            xml.element("host", |xml| {
                xml.leaf("id", host.id);
                xml.leaf("rpc_time", host.contact_time.unwrap_or_default().seconds);
                credit(xml, host.credit, now);
                xml.leaf("p_ncpus", host.cpus);
                xml.leaf("p_model", &host.cpu_model);
                xml.leaf("os_name", &host.system);
                xml.leaf("venue", &host.venue);
            });
        }
    })
}

pub fn team(team: &PublicTeam, now: f64) -> String {
    Xml::default().document("team", |xml| team_fields(xml, team, now))
}

pub fn teams(teams: &[PublicTeam], now: f64) -> String {
    Xml::default()
        .document("teams", |xml| teams.iter().for_each(|team| xml.element("team", |xml| team_fields(xml, team, now))))
}

fn results(xml: &mut Xml, server: &DescribeServerResponse) {
    xml.leaf("results_ready_to_send", server.apps.iter().map(|app| app.unsent).sum::<u64>());
    xml.leaf("results_in_progress", server.apps.iter().map(|app| app.in_progress).sum::<u64>());
}

pub fn job_counts(server: &DescribeServerResponse) -> String {
    Xml::default().document("job_counts", |xml| {
        results(xml, server);
        xml.leaf("wus_need_validate", server.to_validate);
        xml.leaf("wus_need_assimilate", server.to_assimilate);
    })
}

pub fn server_status(server: &DescribeServerResponse) -> String {
    Xml::default().document("server_status", |xml| {
        xml.element("daemon_status", |xml| {
            for (command, stage) in [("transitioner", "transition"), ("credit", "credit"), ("assimilator", "delivery")]
            {
                xml.element("daemon", |xml| {
                    xml.leaf("host", "muster");
                    xml.leaf("command", command);
                    xml.leaf("status", if keeps_up(server, stage) { "running" } else { "not running" });
                });
            }
        });
        xml.element("database_file_states", |xml| {
            results(xml, server);
            xml.leaf("workunits_waiting_for_validation", server.to_validate);
            xml.leaf("workunits_waiting_for_assimilation", server.to_assimilate);
            xml.leaf(
                "transitioner_backlog_hours",
                server.backlog_seconds.get("transition").map_or(0.0, |seconds| seconds / 3600.0),
            );
            for (kind, counted) in [("users", server.volunteers), ("hosts", server.hosts)] {
                let Population { with_credit, with_recent_credit, new } = counted.unwrap_or_default();
                xml.leaf(&format!("{kind}_with_recent_credit"), with_recent_credit);
                xml.leaf(&format!("{kind}_with_credit"), with_credit);
                xml.leaf(&format!("{kind}_registered_in_past_24_hours"), new);
            }
            xml.leaf("current_floating_point_speed", server.gflops);
            xml.element("tasks_by_app", |xml| {
                for app in &server.apps {
                    xml.element("app", |xml| {
                        xml.leaf("id", app.id);
                        xml.leaf("name", &app.name);
                        xml.leaf("unsent", app.unsent);
                        xml.leaf("in_progress", app.in_progress);
                    });
                }
            });
        });
    })
}
