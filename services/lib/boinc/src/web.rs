//! Writes what a client reads while it attaches.

use std::time::{Duration, UNIX_EPOCH};

use muster_proto::{DescribeProjectResponse, DescribeServerResponse, SignUp};

use crate::write::Xml;

/// For the head of the master page. The client finds each marker only on a short, unindented line.
pub fn scheduler_markers(url: &str) -> String {
    let mut head = Xml::default();
    head.markup("<!-- <scheduler>");
    head.text(url);
    head.markup("</scheduler> -->\n<link rel=\"boinc_scheduler\" href=\"");
    head.text(url);
    head.markup("\">\n");
    head.finish()
}

/// The news, as the feed that clients show as notices.
pub fn notices(project: &DescribeProjectResponse) -> String {
    let mut feed = Xml::default();
    feed.markup("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<rss version=\"2.0\">\n");
    feed.element("channel", |xml| {
        xml.leaf("title", &project.name);
        xml.leaf("link", &project.master_url);
        xml.leaf("description", format_args!("News of {}", project.name));
        for item in &project.news {
            xml.element("item", |xml| {
                // The Manager shows both as HTML, so they are escaped for that first.
                xml.leaf("title", as_html(&item.title));
                xml.leaf("description", as_html(&item.text).replace('\n', "<br>"));
                xml.leaf("link", &project.master_url);
                xml.leaf("guid", format_args!("{}#news-{}", project.master_url, item.id));
                xml.leaf(
                    "pubDate",
                    httpdate::fmt_http_date(
                        UNIX_EPOCH + Duration::from_secs(item.post_time.unwrap_or_default().seconds as u64),
                    ),
                );
            });
        }
    });
    feed.markup("</rss>\n");
    feed.finish()
}

fn as_html(text: &str) -> String {
    let mut html = Xml::default();
    html.text(text);
    html.finish()
}

pub fn project_config(project: &DescribeProjectResponse) -> String {
    Xml::default().document("project_config", |xml| {
        xml.leaf("name", &project.name);
        xml.leaf("master_url", &project.master_url);
        xml.leaf("web_rpc_url_base", &project.master_url);
        xml.leaf("min_passwd_length", 8);
        match project.sign_up() {
            SignUp::Unspecified => {}
            SignUp::Invitation => xml.flag("client_account_creation_disabled"),
            SignUp::Closed => xml.flag("account_creation_disabled"),
        }
        if !project.terms.is_empty() {
            xml.leaf("terms_of_use", &project.terms);
        }
        xml.element("platforms", |xml| {
            for platform in &project.platforms {
                xml.element("platform", |xml| xml.leaf("platform_name", platform));
            }
        });
    })
}

/// Whether nothing has waited long at a stage, which is all that the public is told of services.
pub fn keeps_up(server: &DescribeServerResponse, stage: &str) -> bool {
    server.backlog_seconds.get(stage).is_none_or(|&seconds| seconds < 300.0)
}

pub fn account(key: &str) -> String {
    Xml::default().document("account_out", |xml| xml.leaf("authenticator", key))
}

/// The numbers by which the Manager chooses what to tell the volunteer.
#[derive(Debug, Clone, Copy)]
pub enum ErrorNumber {
    General = -1,
    NotFound = -136,
    NotUnique = -137,
    ProjectDown = -183,
    BadPassword = -206,
    CreationDisabled = -208,
}

pub fn error(number: ErrorNumber, text: &str) -> String {
    Xml::default().document("error", |xml| {
        xml.leaf("error_num", number as i32);
        xml.leaf("error_msg", text);
    })
}
