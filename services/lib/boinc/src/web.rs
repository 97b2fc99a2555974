//! Writes what a client reads while it attaches.

use muster_proto::DescribeProjectResponse;

use crate::write::Xml;

/// The client reads this page a line at a time, and finds each marker only on a short, unindented line.
pub fn master_page(project: &DescribeProjectResponse, scheduler_url: &str) -> String {
    let mut page = Xml::default();
    page.markup("<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n");
    page.leaf("title", &project.name);
    page.markup("<!-- <scheduler>");
    page.text(scheduler_url);
    page.markup("</scheduler> -->\n<link rel=\"boinc_scheduler\" href=\"");
    page.text(scheduler_url);
    page.markup("\">\n");
    page.leaf("h1", &project.name);
    page.leaf("p", format_args!("To take part, add this project to a BOINC client: {}", project.master_url));
    page.markup("</html>\n");
    page.finish()
}

pub fn project_config(project: &DescribeProjectResponse) -> String {
    Xml::default().document("project_config", |xml| {
        xml.leaf("name", &project.name);
        xml.leaf("master_url", &project.master_url);
        xml.leaf("web_rpc_url_base", &project.master_url);
        xml.leaf("min_passwd_length", 8);
        xml.element("platforms", |xml| {
            for platform in &project.platforms {
                xml.element("platform", |xml| xml.leaf("platform_name", platform));
            }
        });
    })
}

pub fn account(key: &str) -> String {
    Xml::default().document("account_out", |xml| xml.leaf("authenticator", key))
}

/// The numbers by which the Manager chooses what to tell the volunteer.
#[derive(Debug, Clone, Copy)]
pub enum ErrorNumber {
    General = -1,
    NotUnique = -137,
    ProjectDown = -183,
    BadPassword = -206,
}

pub fn error(number: ErrorNumber, text: &str) -> String {
    Xml::default().document("error", |xml| {
        xml.leaf("error_num", number as i32);
        xml.leaf("error_msg", text);
    })
}
