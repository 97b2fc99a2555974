//! Writes scheduler replies.

mod work;

use std::fmt::Display;

use muster_proto::{ContactResponse, FileDigest, Trickle};

use crate::{keys::HexBlock, write::Xml};

/// Clients ignore parts of a reply from a server that they take to be older.
const SCHEDULER_VERSION: u32 = 803;

const NEWS_SECONDS: u32 = 86_400;

/// Where a client is to move files.
pub trait Links {
    fn download(&self, file: &FileDigest) -> impl Display;
    fn upload(&self, name: &str, max_bytes: u64, deadline: i64) -> impl Display;
}

pub fn render(reply: &ContactResponse, links: &impl Links) -> String {
    let tasks: usize = reply.work.iter().map(|group| group.tasks.len()).sum();
    Xml::with_capacity(2048 + 1400 * tasks).document("scheduler_reply", |xml| {
        xml.leaf("scheduler_version", SCHEDULER_VERSION);
        xml.flag("dont_use_dcf");
        xml.leaf("master_url", &reply.master_url);
        xml.leaf("project_name", &reply.project_name);
        if reply.delay_seconds > 0 {
            xml.leaf("request_delay", reply.delay_seconds);
        }
        if reply.call_back_seconds > 0 {
            xml.leaf("next_rpc_delay", reply.call_back_seconds);
        }
        if let Some(account) = &reply.account {
            xml.leaf("userid", account.id);
            xml.leaf("user_name", &account.name);
            xml.leaf("user_total_credit", account.credit);
            xml.leaf("user_expavg_credit", account.recent_credit);
            xml.leaf("teamid", account.team_id);
            xml.leaf("team_name", &account.team_name);
            xml.leaf("user_create_time", account.create_time as i64);
            let ids = [
                ("cross_project_id", &account.cross_project_id),
                ("email_hash", &account.email_hash),
                ("external_cpid", &account.public_cpid),
            ];
            ids.into_iter().filter(|(_, id)| !id.is_empty()).for_each(|(name, id)| xml.leaf(name, id));
        }
        pages(xml, reply);
        xml.leaf("host_total_credit", reply.host_credit);
        xml.leaf("host_expavg_credit", reply.host_recent_credit);
        if let Some(chosen) = &reply.preferences {
            xml.leaf("host_venue", &reply.venue);
            xml.element("project_preferences", |xml| crate::preferences::write(xml, chosen));
        }
        reply.unused_processors.iter().for_each(|kind| xml.leaf("no_rsc_apps", kind));
        reply.delete_files.iter().for_each(|name| xml.leaf("delete_file_info", name));
        if reply.send_workload {
            xml.flag("send_full_workload");
        }
        if reply.trickles_acknowledged {
            xml.flag("message_ack");
        }
        reply.trickles.iter().for_each(|message| trickle(xml, message));
        if let Some(id) = reply.new_host_id {
            xml.leaf("hostid", id);
        }
        if !reply.code_sign_key.is_empty() {
            xml.element("code_sign_key", |xml| xml.text(&reply.code_sign_key));
        }
        if !reply.key_endorsement.is_empty() {
            xml.element("code_sign_key_signature", |xml| xml.text(HexBlock(&reply.key_endorsement)));
        }
        reply.messages.iter().for_each(|text| message(xml, "low", text));
        reply.notices.iter().for_each(|text| message(xml, "notice", text));
        for (element, names) in [
            ("result_ack", &reply.acknowledged),
            ("result_abort", &reply.abort),
            ("result_abort_if_not_started", &reply.abort_if_not_started),
        ] {
            names.iter().for_each(|name| xml.element(element, |xml| xml.leaf("name", name)));
        }
        work::write(xml, &reply.work, links);
    })
}

fn pages(xml: &mut Xml, reply: &ContactResponse) {
    xml.element("gui_urls", |xml| {
        let mut link = |name: &str, url: &dyn Display| {
            xml.element("gui_url", |xml| {
                xml.leaf("name", name);
                xml.leaf("url", url);
            })
        };
        link("Your account", &format_args!("{}account", reply.master_url));
        reply.links.iter().for_each(|other| link(&other.name, &other.url));
    });
    xml.element("rss_feeds", |xml| {
        xml.element("rss_feed", |xml| {
            xml.leaf("url", format_args!("{}notices.php", reply.master_url));
            xml.leaf("poll_interval", NEWS_SECONDS);
        })
    });
}

/// Whether a preference can be an element of this name without the client's acting on it.
pub fn is_preference_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !["app_file", "project_specific", "project_preferences", "venue"].contains(&name)
}

/// Whether a text reaches a task unchanged. The client takes its lines as they are, but for those with its own tags.
pub fn is_trickle_text(text: &str) -> bool {
    text.len() <= crate::request::MAX_TRICKLE_BYTES
        && !["\0", "</trickle_down>", "<result_name>", "<time>"].iter().any(|tag| text.contains(tag))
}

fn trickle(xml: &mut Xml, message: &Trickle) {
    if is_trickle_text(&message.text) {
        // The rest of the opening tag's line would count as text, were the task's name not on it.
        xml.markup("<trickle_down>");
        xml.leaf("result_name", &message.task);
        xml.leaf("time", message.time);
        xml.markup(message.text.trim_end_matches('\n'));
        xml.markup("\n</trickle_down>\n");
    }
}

/// Turns a request down for a reason that the volunteer must see to.
pub fn refusal(text: &str, delay_seconds: u32) -> String {
    Xml::default().document("scheduler_reply", |xml| {
        message(xml, "notice", text);
        xml.leaf("request_delay", delay_seconds);
    })
}

/// Has the client keep everything as it is and come back later.
pub fn project_is_down(delay_seconds: u32) -> String {
    Xml::default().document("scheduler_reply", |xml| {
        message(xml, "low", "The project is busy or down for maintenance. Nothing is lost.");
        xml.leaf("request_delay", delay_seconds);
        xml.flag("project_is_down");
    })
}

fn message(xml: &mut Xml, priority: &str, text: &str) {
    xml.markup(&format!("<message priority=\"{priority}\">"));
    xml.text(text);
    xml.markup("</message>\n");
}

#[cfg(test)]
mod tests {
    use muster_proto::{Account, Preferences, Task, TaskGroup, Usage};
    use proptest::prelude::*;

    use super::*;
    use crate::scan::{Element, Malformed, Scanner};

    struct NoLinks;

    impl Links for NoLinks {
        fn download(&self, _: &FileDigest) -> impl Display {
            ""
        }

        fn upload(&self, _: &str, _: u64, _: i64) -> impl Display {
            ""
        }
    }

    /// Each leaf's name and text, in order.
    fn leaves(parent: Element, found: &mut Vec<(String, String)>) -> Result<(), Malformed> {
        const PARENTS: [&str; 10] = [
            "gui_urls",
            "gui_url",
            "app",
            "app_version",
            "project_preferences",
            "project_specific",
            "result",
            "result_abort",
            "result_ack",
            "workunit",
        ];
        parent.children(|child| match String::from_utf8_lossy(child.name) {
            name if PARENTS.contains(&&*name) => leaves(child, found),
            name => child.text().map(|text| found.push((name.into(), text))),
        })
    }

    fn read_back(text: &str) -> Vec<(String, String)> {
        let own = || text.to_owned();
        let usage = Some(Usage { command_line: own(), ..Usage::default() });
        let task = Task { name: own(), workunit_name: own(), ..Task::default() };
        let reply = ContactResponse {
            project_name: own(),
            venue: own(),
            messages: vec![own()],
            notices: vec![own()],
            acknowledged: vec![own()],
            abort: vec![own()],
            delete_files: vec![own()],
            links: vec![muster_proto::Link { name: own(), url: own() }],
            account: Some(Account { name: own(), team_name: own(), ..Account::default() }),
            preferences: Some(Preferences { values: [("value".into(), own())].into(), ..Preferences::default() }),
            work: vec![TaskGroup {
                app: own(),
                platform: own(),
                plan_class: own(),
                usage,
                tasks: vec![task],
                ..TaskGroup::default()
            }],
            ..ContactResponse::default()
        };
        let (xml, mut found) = (render(&reply, &NoLinks), Vec::new());
        leaves(Scanner::new(xml.as_bytes()).root("scheduler_reply").unwrap(), &mut found).unwrap();
        found
    }

    proptest! {
        #![proptest_config(muster_model::seeded())]

        #[test]
        fn every_text_of_a_reply_reads_back_in_its_place(text in r#"x([<>&"' \n]|</?(name|result|message|scheduler_reply)>|&amp;|\]\]>|\PC){0,30}x"#) {
            let mut want = read_back("plain");
            prop_assert!(want.iter().filter(|(_, value)| value == "plain").count() > 20);
            want.iter_mut().filter(|(_, value)| value == "plain").for_each(|(_, value)| value.clone_from(&text));
            prop_assert_eq!(read_back(&text), want);
        }
    }
}
