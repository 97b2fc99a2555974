//! Checks and compares copies in the way that their app has chosen.

use std::{ffi::OsString, fs::File, io::BufReader, path::Path};

use muster_hooks::{Finished, Invocation, LocalCopy, Purpose, Scripts, Servers, Setback, time_limit};
use muster_proto::{
    AppOutput, CheckRequest, CompareRequest, Finding, Quality, Validation, Validator,
    app_validator_service_client::AppValidatorServiceClient,
};

use crate::comparisons::{same_bytes, same_numbers, without_gzip_header};

/// Begins each line by which a script says more than its exit status can.
const DIRECTIVE: &str = "muster:";

pub struct Examiner<'a> {
    pub validation: &'a Validation,
    pub outputs: &'a [AppOutput],
    pub scripts: &'a Scripts,
    pub servers: &'a Servers,
    /// Where scripts run.
    pub folder: &'a Path,
}

impl Examiner<'_> {
    pub async fn check(&self, copy: &LocalCopy) -> Result<Finding, Setback> {
        let Validation { substring, reject_if_present, check_script, server, timeout_seconds, .. } = self.validation;
        let mut finding = match self.validation.validator() {
            Validator::Substring if copy.stderr.contains(substring) == *reject_if_present => {
                let remark =
                    format!("its error output {} {substring:?}", if *reject_if_present { "holds" } else { "lacks" });
                Finding { quality: Quality::Bad.into(), remark, ..Finding::default() }
            }
            Validator::Script if !check_script.is_empty() => {
                finding(self.run(check_script, Purpose::Check, copy, copy).await?)?
            }
            Validator::Server => {
                let request = CheckRequest { copy: Some(copy.to_message().await?) };
                let call = async |channel| AppValidatorServiceClient::new(channel).check(request).await;
                self.servers
                    .call(server, time_limit(*timeout_seconds), call)
                    .await?
                    .and_then(|answer| answer.finding)
                    .unwrap_or_default()
            }
            _ => Finding::default(),
        };
        if Quality::try_from(finding.quality).is_err()
            || finding.credit.is_some_and(|credit| !(0.0..f64::INFINITY).contains(&credit))
        {
            return Err(Setback::Fault("the validator gave an unknown quality, or a credit that is no amount".into()));
        }
        finding.remark = finding.remark.chars().filter(|&c| c != '\0').take(500).collect();
        Ok(finding)
    }

    pub async fn compare(&self, first: &LocalCopy, second: &LocalCopy) -> Result<bool, Setback> {
        let Validation { compare_script, server, timeout_seconds, .. } = self.validation;
        match self.validation.validator() {
            Validator::Any | Validator::Substring => Ok(true),
            Validator::Script if !compare_script.is_empty() => {
                Ok(self.run(compare_script, Purpose::Compare, first, second).await?.status == 0)
            }
            Validator::Server => {
                let request =
                    CompareRequest { first: Some(first.to_message().await?), second: Some(second.to_message().await?) };
                let call = async |channel| AppValidatorServiceClient::new(channel).compare(request).await;
                match self.servers.call(server, time_limit(*timeout_seconds), call).await? {
                    Some(answer) => Ok(answer.agree),
                    None => self.compare_files(first, second).await,
                }
            }
            // An app's own validator that says nothing of agreement must not take away the quorum.
            Validator::Unspecified | Validator::Bytes | Validator::Numbers | Validator::Script => {
                self.compare_files(first, second).await
            }
        }
    }

    async fn compare_files(&self, first: &LocalCopy, second: &LocalCopy) -> Result<bool, Setback> {
        let is_checked =
            |(name, _): &&(String, _)| self.outputs.iter().all(|output| output.name != *name || !output.unchecked);
        let [first, second] =
            [first, second].map(|copy| Vec::from_iter(copy.outputs.iter().filter(is_checked).cloned()));
        let validation = self.validation.clone();
        if !first.iter().map(|(name, _)| name).eq(second.iter().map(|(name, _)| name)) {
            return Ok(false);
        }
        let compare = move || {
            for ((_, a), (_, b)) in first.iter().zip(&second) {
                let (a, b) = (BufReader::new(File::open(a)?), BufReader::new(File::open(b)?));
                let same = match validation.validator() {
                    Validator::Numbers => {
                        same_numbers(a, b, validation.relative_tolerance, validation.absolute_tolerance)?
                    }
                    _ if validation.ignore_gzip_headers => {
                        same_bytes(without_gzip_header(a)?, without_gzip_header(b)?)?
                    }
                    _ => same_bytes(a, b)?,
                };
                if !same {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        tokio::task::spawn_blocking(compare).await.map_err(|_| Setback::Fault("the comparison failed".into()))?
    }

    async fn run(
        &self,
        script: &str,
        purpose: Purpose,
        first: &LocalCopy,
        second: &LocalCopy,
    ) -> Result<Finished, Setback> {
        let Invocation { name, keywords } = Invocation::parse(script, purpose).map_err(Setback::Fault)?;
        let mut arguments = Vec::<OsString>::new();
        for keyword in keywords {
            let (keyword, copy) = keyword.strip_suffix('2').map_or((keyword, first), |keyword| (keyword, second));
            match keyword {
                "files" => arguments.extend(copy.outputs.iter().map(|(_, path)| path.into())),
                "result_id" => arguments.push(copy.result_id.to_string().into()),
                "runtime" => arguments.push(format!("{:.6}", copy.seconds).into()),
                "wu_name" => arguments.push(copy.job.clone().into()),
                _ => tokio::fs::write(arguments.push_mut(self.folder.join("stderr.txt").into()), &copy.stderr).await?,
            }
        }
        self.scripts.run(name, arguments, (self.folder, &[]), time_limit(self.validation.timeout_seconds)).await
    }
}

fn finding(Finished { status, stdout, remark }: Finished) -> Result<Finding, Setback> {
    let mut finding = Finding { remark, ..Finding::default() };
    for directive in stdout.lines().filter_map(|line| line.strip_prefix(DIRECTIVE)) {
        match Vec::from_iter(directive.split_whitespace())[..] {
            ["suspicious"] => finding.set_quality(Quality::Suspicious),
            ["host-fault"] => finding.set_quality(Quality::HostFault),
            ["outlier"] => finding.runtime_outlier = true,
            ["credit", amount] => finding.credit = Some(amount.parse().unwrap_or(f64::NAN)),
            _ => {
                return Err(Setback::Fault(format!(
                    "the script printed the unknown directive {:.80?}",
                    directive.trim()
                )));
            }
        }
    }
    if status != 0 && finding.quality() != Quality::HostFault {
        finding.set_quality(Quality::Bad);
    }
    Ok(finding)
}
