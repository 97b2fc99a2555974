//! A policy that has been checked and made ready to use.

use std::collections::{BTreeMap, HashMap};

use muster_model::{AppId, Catalogue, Processor, VersionId, VersionState};

use crate::{PlanClass, Policy, advice::GpuDemands, expression::Rules};

#[derive(Default)]
pub struct Rulebook {
    pub policy: Policy,
    /// With the built-in ones, and the one with no name.
    pub classes: BTreeMap<String, PlanClass>,
    pub(crate) rules: Rules,
    versions: HashMap<VersionId, (AppId, Processor)>,
    /// For each processor that has a live version.
    pub(crate) demands: BTreeMap<Processor, GpuDemands>,
    /// Whether any app is sent to hosts that have not asked.
    pub has_background_apps: bool,
}

impl Rulebook {
    /// Also tells each of the catalogue's versions its processor.
    pub fn new(policy: Policy, catalogue: &mut Catalogue) -> Result<Self, String> {
        policy.check_ranges()?;
        for (name, class) in &policy.plan_classes {
            class.validate(name).map_err(|why| format!("plan class {name:.80?}: {why}"))?;
        }
        let mut classes = PlanClass::built_in();
        classes.extend(policy.plan_classes.clone().into_iter().chain([Default::default()]));
        let mut book = Self { rules: Rules::compile(&policy.rules)?, policy, classes, ..Self::default() };
        for app in &mut catalogue.apps {
            book.has_background_apps |= app.settings.placement.non_cpu_intensive;
            for version in &mut app.versions {
                let class = book.classes.get(&version.plan_class);
                version.processor = class.map(PlanClass::processor).unwrap_or_default();
                book.versions.insert(version.id, (app.id, version.processor));
                if let Some(class) = class.filter(|_| version.state != VersionState::Deprecated) {
                    let demands = GpuDemands::of(class);
                    book.demands.entry(version.processor).and_modify(|known| known.widen(demands)).or_insert(demands);
                }
            }
        }
        Ok(book)
    }

    /// What a new policy must also pass: it may not strand a version, nor limit an app that does not exist.
    pub fn check_against(&self, catalogue: &Catalogue) -> Result<(), String> {
        if let Some(name) = self.policy.limits.apps.keys().find(|name| catalogue.app_named(name).is_none()) {
            return Err(format!("limits.apps names {name:.80?}, and there is no such app"));
        }
        for app in &catalogue.apps {
            if let Some(version) = app.versions.iter().find(|version| {
                version.state != VersionState::Deprecated && !self.classes.contains_key(&version.plan_class)
            }) {
                return Err(format!(
                    "version {} of {} has the plan class {:?}: keep the class, or deprecate the version",
                    version.number, app.name, version.plan_class
                ));
            }
        }
        self.rules.try_out()
    }

    pub fn app_and_processor(&self, version: VersionId) -> (AppId, Processor) {
        version.as_own().or_else(|| self.versions.get(&version).copied()).unwrap_or((AppId::TRANSFERS, Processor::Cpu))
    }
}
