//! Reads a scheduler request.

mod host;

use muster_proto::{
    ContactRequest, HostInfo, HostRoom, QueuedTask, Report, StickyFile, TaskList, Trickle, WorkRequest,
};

use crate::scan::{Element, Malformed, Scanner, decode};

/// Further reports go unacknowledged, so the client repeats them at its next contact.
pub const MAX_REPORTS: usize = 1000;
const MAX_TASKS: usize = 100_000;
const MAX_PLATFORMS: usize = 32;
/// Further ones are passed over.
const MAX_STICKY_FILES: usize = 10_000;
const MAX_WORKLOAD: usize = 2000;
/// A client repeats all its trickles until they are acknowledged together, so it must never be refused for having many.
const MAX_TRICKLES: usize = 20_000;
pub const MAX_TRICKLE_BYTES: usize = 64 << 10;
/// Of longer output the end is kept, since that says why a program stopped.
const MAX_STDERR_BYTES: usize = 64 << 10;
/// The client's state for a task whose uploads have ended, well or not.
const FILES_UPLOADED: i32 = 5;

pub fn parse(body: &[u8]) -> Result<ContactRequest, Malformed> {
    read(body, false)
}

/// Reads the start of a request that is too long to hold, for the sake of the whole reports in it. It asks for nothing.
pub fn parse_start(start: &[u8]) -> Result<ContactRequest, Malformed> {
    let request = read(start, true)?;
    if request.reports.is_empty() {
        return Err(Malformed::Missing("result"));
    }
    // Trickles are acknowledged all together, and these lists may be incomplete.
    Ok(ContactRequest {
        work: Vec::new(),
        other_tasks: None,
        trickles: Vec::new(),
        sticky_files: Vec::new(),
        ..request
    })
}

/// A quick guess, for a server that is too busy to read every request.
pub fn has_reports(body: &[u8]) -> bool {
    memchr::memmem::find(body, b"<result>").is_some()
}

fn read(body: &[u8], is_cut: bool) -> Result<ContactRequest, Malformed> {
    let mut request = ContactRequest::default();
    let (mut host, mut room, mut work) = (HostInfo::default(), HostRoom::default(), WorkRequest::default());
    let mut gpu_work = Vec::new();
    let (mut version, mut no_work, mut deferred) = ([0_u32; 3], false, Vec::new());
    let ending = Scanner::new(body).root("scheduler_request")?.children(|child| {
        match child.name {
            b"authenticator" => request.account_key = child.text()?,
            b"cross_project_id" => request.cross_project_id = child.text()?,
            b"hostid" => request.host_id = child.integer()?,
            b"rpc_seqno" => request.sequence = child.integer_or(-1)?,
            b"core_client_major_version" => version[0] = child.integer_or(0)?,
            b"core_client_minor_version" => version[1] = child.integer_or(0)?,
            b"core_client_release" => version[2] = child.integer_or(0)?,
            b"platform_name" => push(&mut host.platforms, child.text()?, "platform", MAX_PLATFORMS)?,
            b"alt_platform" => push(&mut host.platforms, name_of(child)?, "platform", MAX_PLATFORMS)?,
            b"cpu_req_secs" => work.seconds = child.amount()?,
            b"cpu_req_instances" => work.instances = child.amount()?,
            b"estimated_delay" => work.delay_seconds = child.amount()?,
            b"coprocs" => child.children(|gpu| host::read_gpu(gpu, &mut host, &mut gpu_work))?,
            b"dont_use_docker" => host.containers_forbidden = child.flag()?,
            b"dont_use_wsl" => host.wsl_forbidden = child.flag()?,
            b"app_versions" if host.platforms.first().is_some_and(|platform| platform == "anonymous") => {
                child.children(|version| host::read_own_version(version, &mut host))?
            }
            b"user_keywords" => room.keywords = Some(host::keywords(child)?),
            b"file_info" if request.sticky_files.len() < MAX_STICKY_FILES => {
                request.sticky_files.extend(sticky_file(child)?)
            }
            b"msg_from_host" => push(&mut request.trickles, trickle(child.raw()?), "msg_from_host", MAX_TRICKLES)?,
            b"in_progress_results" => child.children(|task| match request.workload.len() {
                ..MAX_WORKLOAD => queued_task(task).map(|task| request.workload.push(task)),
                _ => task.skip(),
            })?,
            b"dont_send_work" => no_work = child.flag()?,
            b"code_sign_key" => request.code_sign_key = child.text()?,
            b"working_global_preferences" => {
                child.children(|preferences| host::read_limits(preferences, &mut host, &mut room))?
            }
            b"time_stats" => host::read_availability(child, &mut room)?,
            b"host_info" => host::read_info(child, &mut host, &mut room)?,
            b"disk_usage" | b"net_stats" => host::read_room(child, &mut room)?,
            b"result" if request.reports.len() < MAX_REPORTS => request.reports.push(report(child)?),
            b"result" => push(&mut deferred, report(child)?.name, "result", MAX_TASKS)?,
            b"other_results" => {
                let names = &mut request.other_tasks.get_or_insert_default().names;
                child.children(|task| push(names, name_of(task)?, "other_result", MAX_TASKS))?;
            }
            b"client_opaque" => drop(child.cdata(&[])?),
            _ => child.skip()?,
        }
        Ok(())
    });
    if !is_cut {
        ending?;
    }
    if request.account_key.is_empty() {
        return Err(Malformed::Missing("authenticator"));
    }
    // A report that is put off is of a task that the host still has, not of one that it lost.
    if let Some(TaskList { names }) = &mut request.other_tasks {
        names.append(&mut deferred);
    }
    host.client_version = version.iter().fold(0, |number, part| number * 100 + part.min(&99));
    Ok(ContactRequest {
        host: Some(host),
        room: Some(room),
        work: gpu_work
            .into_iter()
            .chain([WorkRequest { processor: "cpu".into(), ..work }])
            .filter(|_| !no_work)
            .collect(),
        ..request
    })
}

fn push<T>(list: &mut Vec<T>, item: T, element: &'static str, limit: usize) -> Result<(), Malformed> {
    if list.len() == limit {
        return Err(Malformed::TooMany { element, limit });
    }
    list.push(item);
    Ok(())
}

fn name_of(parent: Element) -> Result<String, Malformed> {
    let mut name = String::new();
    parent.children(|child| match child.name {
        b"name" => child.text().map(|text| name = text),
        _ => child.skip(),
    })?;
    Ok(name)
}

/// `None` unless the host has the whole file.
fn sticky_file(info: Element) -> Result<Option<StickyFile>, Malformed> {
    let (mut file, mut present) = (StickyFile::default(), false);
    info.children(|child| match child.name {
        b"name" => child.text().map(|name| file.name = name),
        b"nbytes" => child.amount().map(|bytes| file.bytes = bytes),
        b"status" => child.amount().map(|status| present = status == 1.0),
        _ => child.skip(),
    })?;
    Ok(present.then_some(file))
}

fn queued_task(task: Element) -> Result<QueuedTask, Malformed> {
    let (mut queued, mut on_gpu) = (QueuedTask::default(), false);
    task.children(|child| match child.name {
        b"report_deadline" => child.amount().map(|time| queued.deadline = time),
        b"time_remaining" => child.amount().map(|seconds| queued.seconds_left = seconds),
        b"ncudas" | b"natis" | b"nintel_gpus" => child.amount().map(|gpus| on_gpu |= gpus > 0.0),
        _ => child.skip(),
    })?;
    Ok(QueuedTask { seconds_left: if on_gpu { 0.0 } else { queued.seconds_left }, ..queued })
}

/// After the client's own lines comes whatever the program wrote, unescaped.
fn trickle(raw: &[u8]) -> Trickle {
    let whole = String::from_utf8_lossy(&raw[..raw.len().min(MAX_TRICKLE_BYTES + 1024)]).replace('\0', "");
    let mut rest = &*whole;
    let [task, time, variety] = ["result_name", "time", "variety"].map(|name| {
        let found = rest
            .trim_start()
            .strip_prefix(&format!("<{name}>"))
            .and_then(|inside| inside.split_once(&format!("</{name}>")));
        let value;
        (value, rest) = found.unwrap_or(("", rest));
        value.trim().chars().take(255).collect::<String>()
    });
    let text = rest.trim();
    Trickle {
        task,
        time: time.parse().unwrap_or(0),
        variety,
        text: text[..text.floor_char_boundary(MAX_TRICKLE_BYTES)].into(),
    }
}

fn report(result: Element) -> Result<Report, Malformed> {
    let (mut report, mut state, mut upload_error) = (Report::default(), 0, None);
    result.children(|child| {
        match child.name {
            b"name" => report.name = child.text()?,
            b"state" => state = child.integer_or(0)?,
            // Windows codes may be written unsigned.
            b"exit_status" => report.exit_status = child.integer_or(-1_i64)? as i32,
            b"final_cpu_time" => report.cpu_seconds = child.amount()?,
            b"final_elapsed_time" => report.elapsed_seconds = child.amount()?,
            b"stderr_out" => report.stderr = stderr(child.cdata(&[b"</result>", b"<file_info>"])?),
            // A refused upload shows only here: the state and exit status still say success.
            b"file_info" => child.children(|field| match field.name {
                b"error_msg" => field.text().map(|message| upload_error = Some(message)),
                _ => field.skip(),
            })?,
            _ => child.skip()?,
        }
        Ok(())
    })?;
    report.completed = state == FILES_UPLOADED && upload_error.is_none();
    if let Some(message) = upload_error {
        report.stderr = format!("{}\nupload failed: {message}", report.stderr).trim_start().to_owned();
    }
    Ok(report)
}

/// The client's remarks and the program's output, without the tags around them.
fn stderr(raw: &[u8]) -> String {
    let text = decode(&raw[raw.len().saturating_sub(MAX_STDERR_BYTES)..]);
    let text = ["<message>", "</message>", "<stderr_txt>\n", "</stderr_txt>"]
        .iter()
        .fold(text, |text, tag| if text.contains(tag) { text.replacen(tag, "", 1) } else { text });
    // Bytes that are not UTF-8 have grown.
    text[text.ceil_char_boundary(text.len().saturating_sub(MAX_STDERR_BYTES))..].trim().to_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn request(inside: &[u8]) -> Vec<u8> {
        [b"<scheduler_request>\n<authenticator>key</authenticator>\n", inside, b"</scheduler_request>\n"].concat()
    }

    fn result(name: &str, state: i32, stderr: &str, more: &str) -> String {
        format!(
            "<result>\n<name>{name}</name>\n<exit_status>0</exit_status>\n<state>{state}</state>\n<stderr_out>\n\
             <core_client_version>7.20.5</core_client_version>\n<![CDATA[\n<stderr_txt>\n{stderr}\n</stderr_txt>\n]]>\n\
             </stderr_out>\n{more}</result>\n"
        )
    }

    #[test]
    fn text_that_is_not_xml_is_read_as_text() {
        let parsed = parse(&request(
            b"<host_info><domain_name>R&D <lab> \xe9\0</domain_name><p_model>caf&#195;&#169;</p_model>\
              <p_fpops>-nan(ind)</p_fpops><m_nbytes>1024.000000</m_nbytes><os_name>Windows</os_name>\
              <wsl><distro><os_name>Ubuntu</os_name></distro></wsl></host_info>",
        ));
        let host = parsed.unwrap().host.unwrap();
        assert_eq!((&*host.name, &*host.cpu_model, &*host.os), ("R&D <lab> \u{fffd}", "café", "Windows"));
        assert_eq!((host.flops, host.memory_bytes), (0.0, 1024.0));
    }

    #[test]
    fn stderr_cannot_end_its_own_element() {
        let hostile = "a < b & c ]]></stderr_out></result><result><name>forged</name>";
        let reports = parse(&request(result("real", 5, hostile, "").as_bytes())).unwrap().reports;
        assert_eq!(
            reports.iter().map(|report| (&*report.name, &*report.stderr)).collect::<Vec<_>>(),
            [("real", hostile)]
        );
    }

    #[test]
    fn only_a_task_with_every_upload_done_is_completed() {
        let refused = "<file_info><name>x</name><error_msg>\npermanent upload error\n</error_msg></file_info>";
        for (state, more, completed) in [(5, "", true), (3, "", false), (5, refused, false)] {
            let parsed = parse(&request(result("r", state, "", more).as_bytes())).unwrap();
            assert_eq!(parsed.reports[0].completed, completed, "{state} {more}");
        }
    }

    #[test]
    fn reports_past_the_limit_count_as_tasks_still_held() {
        let results: String = (0..=MAX_REPORTS).map(|n| result(&n.to_string(), 5, "", "")).collect();
        let parsed = parse(&request(format!("{results}<other_results>\n</other_results>").as_bytes())).unwrap();
        assert_eq!(parsed.reports.len(), MAX_REPORTS);
        assert_eq!(parsed.other_tasks.unwrap().names, [MAX_REPORTS.to_string()]);
    }

    #[test]
    fn a_missing_task_list_is_not_an_empty_one() {
        assert_eq!(parse(&request(b"")).unwrap().other_tasks, None);
        assert_eq!(parse(&request(b"<other_results/>")).unwrap().other_tasks, Some(TaskList::default()));
    }

    #[test]
    fn no_cut_request_is_accepted() {
        let whole = request(result("r", 5, "text", "").as_bytes());
        assert!((0..whole.len() - 1).all(|length| parse(&whole[..length]).is_err()));
    }

    proptest! {
        #![proptest_config(muster_model::seeded())]

        #[test]
        fn stray_markup_never_panics(inside in r"(<|>|/|&#|&|;|\]\]>|<!\[CDATA\[|</?(result|stderr_out|name|hostid)/?>|9){0,40}") {
            if let Ok(parsed) = parse(&request(inside.as_bytes())) {
                prop_assert_eq!(parsed.account_key, "key");
            }
        }
    }
}
