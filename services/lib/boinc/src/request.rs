//! Reads a scheduler request.

use muster_proto::{ContactRequest, HostInfo, HostRoom, Report, TaskList, WorkRequest};

use crate::scan::{Element, Malformed, Scanner, decode};

/// Further reports go unacknowledged, so the client repeats them at its next contact.
pub const MAX_REPORTS: usize = 1000;
const MAX_TASKS: usize = 100_000;
const MAX_PLATFORMS: usize = 32;
/// Of longer output the end is kept, since that says why a program stopped.
const MAX_STDERR_BYTES: usize = 64 << 10;
/// The client's state for a task whose uploads have ended, well or not.
const FILES_UPLOADED: i32 = 5;

pub fn parse(body: &[u8]) -> Result<ContactRequest, Malformed> {
    let mut request = ContactRequest::default();
    let (mut host, mut room, mut work) = (HostInfo::default(), HostRoom::default(), WorkRequest::default());
    let mut gpu_work = Vec::new();
    let (mut version, mut no_work, mut deferred) = ([0_u32; 3], false, Vec::new());
    Scanner::new(body).root("scheduler_request")?.children(|child| {
        match child.name {
            b"authenticator" => request.account_key = child.text()?,
            b"hostid" => request.host_id = child.integer()?,
            b"rpc_seqno" => request.sequence = child.integer()?,
            b"core_client_major_version" => version[0] = child.integer()?,
            b"core_client_minor_version" => version[1] = child.integer()?,
            b"core_client_release" => version[2] = child.integer()?,
            b"platform_name" => push(&mut host.platforms, child.text()?, "platform", MAX_PLATFORMS)?,
            b"alt_platform" => push(&mut host.platforms, name_of(child)?, "platform", MAX_PLATFORMS)?,
            b"cpu_req_secs" => work.seconds = child.amount()?,
            b"cpu_req_instances" => work.instances = child.amount()?,
            b"coprocs" => child.children(|gpu| read_gpu(gpu, &mut host, &mut gpu_work))?,
            b"dont_send_work" => no_work = child.flag()?,
            b"code_sign_key" => request.code_sign_key = child.text()?,
            b"working_global_preferences" => child.children(|preferences| read_limits(preferences, &mut room))?,
            b"time_stats" => room.availability = availability(child)?,
            b"host_info" => read_host(child, &mut host, &mut room)?,
            b"disk_usage" => child.children(|usage| match usage.name {
                b"d_boinc_used_total" => usage.amount().map(|bytes| room.disk_used_bytes = bytes),
                _ => usage.skip(),
            })?,
            b"result" if request.reports.len() < MAX_REPORTS => request.reports.push(report(child)?),
            b"result" => push(&mut deferred, report(child)?.name, "result", MAX_TASKS)?,
            b"other_results" => {
                let names = &mut request.other_tasks.get_or_insert_default().names;
                child.children(|task| push(names, name_of(task)?, "other_result", MAX_TASKS))?;
            }
            b"client_opaque" => drop(child.cdata()?),
            _ => child.skip()?,
        }
        Ok(())
    })?;
    if request.account_key.is_empty() {
        return Err(Malformed::Missing("authenticator"));
    }
    // A report that is put off is of a task that the host still has, not of one that it lost.
    if let Some(TaskList { names }) = &mut request.other_tasks {
        names.append(&mut deferred);
    }
    host.client_version = format!("{}.{}.{}", version[0], version[1], version[2]);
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

fn push(list: &mut Vec<String>, item: String, element: &'static str, limit: usize) -> Result<(), Malformed> {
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

fn read_gpu(gpu: Element, host: &mut HostInfo, work: &mut Vec<WorkRequest>) -> Result<(), Malformed> {
    let kind = crate::GPU_KINDS
        .iter()
        .find(|kind| kind.element.as_bytes() == gpu.name && !host.gpus.contains_key(kind.processor));
    let Some(kind) = kind else { return gpu.skip() };
    let wanted = work.push_mut(WorkRequest { processor: kind.processor.into(), ..Default::default() });
    let count = host.gpus.entry(kind.processor.into()).or_default();
    gpu.children(|child| {
        match child.name {
            b"count" => *count = child.amount()? as u32,
            b"req_secs" => wanted.seconds = child.amount()?,
            b"req_instances" => wanted.instances = child.amount()?,
            _ => child.skip()?,
        }
        Ok(())
    })
}

fn read_limits(preferences: Element, room: &mut HostRoom) -> Result<(), Malformed> {
    const GIB: f64 = (1 << 30) as f64;
    preferences.children(|child| {
        match child.name {
            b"ram_max_used_busy_pct" | b"ram_max_used_idle_pct" => {
                room.memory_fraction = room.memory_fraction.max(child.amount()? / 100.0);
            }
            b"disk_max_used_gb" => room.disk_limit_bytes = child.amount()? * GIB,
            b"disk_max_used_pct" => room.disk_limit_fraction = child.amount()? / 100.0,
            b"disk_min_free_gb" => room.disk_reserve_bytes = child.amount()? * GIB,
            _ => child.skip()?,
        }
        Ok(())
    })
}

fn availability(time_stats: Element) -> Result<f64, Malformed> {
    let mut product = 1.0;
    time_stats.children(|child| match child.name {
        b"on_frac" | b"active_frac" => child.amount().map(|fraction| product *= fraction.min(1.0)),
        _ => child.skip(),
    })?;
    Ok(product)
}

fn read_host(info: Element, host: &mut HostInfo, room: &mut HostRoom) -> Result<(), Malformed> {
    info.children(|child| {
        match child.name {
            b"host_cpid" => host.cpid = child.text()?,
            b"domain_name" => host.name = child.text()?,
            b"os_name" => host.os = child.text()?,
            b"p_model" => host.cpu_model = child.text()?,
            b"p_features" => host.cpu_features = child.text()?,
            b"p_ncpus" => host.cpus = child.amount()? as u32,
            b"p_fpops" => host.flops = child.amount()?,
            b"m_nbytes" => host.memory_bytes = child.amount()?,
            b"d_total" => room.disk_total_bytes = child.amount()?,
            b"d_free" => room.disk_free_bytes = child.amount()?,
            _ => child.skip()?,
        }
        Ok(())
    })
}

fn report(result: Element) -> Result<Report, Malformed> {
    let (mut report, mut state, mut upload_error) = (Report::default(), 0, None);
    result.children(|child| {
        match child.name {
            b"name" => report.name = child.text()?,
            b"state" => state = child.integer()?,
            // Windows codes may be written unsigned.
            b"exit_status" => report.exit_status = child.integer::<i64>()? as i32,
            b"final_cpu_time" => report.cpu_seconds = child.amount()?,
            b"final_elapsed_time" => report.elapsed_seconds = child.amount()?,
            b"stderr_out" => report.stderr = stderr(child.cdata()?),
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
    text.trim().to_owned()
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
