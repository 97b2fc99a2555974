//! config_aux.xml: limits on the tasks in progress.

use muster_boinc::tree::{Fault, Node};

use crate::{Plan, Verdict};

impl Plan {
    pub fn limits(&mut self, file: &Node) -> Result<(), Fault> {
        for option in &file.inside("config").children {
            if option.name != "max_jobs_in_progress" {
                self.report(option, Verdict::Attention, "Muster has no such option");
                continue;
            }
            for scope in &option.children {
                let app = scope.text_of("app_name");
                match &*scope.name {
                    "project" => self.caps(scope, &["limits", "in_progress"])?,
                    "app" if self.apps.contains_key(app) => {
                        self.caps(scope, &["limits", "apps", app, "in_progress"])?
                    }
                    _ => self.report(
                        scope,
                        Verdict::Attention,
                        "It is for neither the project nor an app of project.xml",
                    ),
                }
            }
        }
        Ok(())
    }

    fn caps(&mut self, scope: &Node, section: &[&str]) -> Result<(), Fault> {
        for limit in scope.children.iter().filter(|limit| limit.name != "app_name") {
            let cap = match (&*limit.name, limit.flag_of("per_proc")?) {
                ("total_limit", false) => "total",
                ("cpu_limit", false) => "cpu",
                ("gpu_limit", false) => "gpu",
                ("cpu_limit", true) => "per_cpu",
                ("gpu_limit", true) => "per_gpu",
                _ => {
                    self.report(limit, Verdict::Attention, "Muster has no such limit");
                    continue;
                }
            };
            let jobs = limit.required("jobs")?.whole::<u32>()?;
            self.set(limit, &[section, &[cap]].concat(), (jobs > 0).then_some(jobs));
        }
        Ok(())
    }
}
