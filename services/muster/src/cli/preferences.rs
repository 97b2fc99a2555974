//! `muster account prefs`.

use muster_jobs::named_value;
use std::collections::BTreeMap;

use muster_proto::{GetPreferencesRequest, Preferences, SetPreferencesRequest};
use serde_json::json;

use super::{Api, Output};

/// A list that is given with no items is emptied.
#[derive(clap::Args)]
pub struct Command {
    id: i32,
    /// For the hosts with this venue [default: for those whose venue has none]
    #[arg(long, default_value = "", hide_default_value = true)]
    venue: String,
    /// Remove that venue's preferences
    #[arg(long)]
    remove: bool,
    /// Beside the volunteer's other projects, where 100 is usual
    #[arg(long, value_name = "N")]
    resource_share: Option<f64>,
    /// The only apps to run
    #[arg(long, value_name = "NAME", num_args = 0.., value_delimiter = ',')]
    apps: Option<Vec<String>>,
    /// Whether to run other apps when those have no work
    #[arg(long, num_args = 0..=1, default_missing_value = "true")]
    other_apps: Option<bool>,
    /// The processors not to use
    #[arg(long, num_args = 0.., value_delimiter = ',', value_parser = muster_model::Processor::NAMES)]
    refuse: Option<Vec<String>>,
    /// The most tasks on one host; 0 for no limit
    #[arg(long, value_name = "N")]
    max_tasks: Option<u32>,
    /// The most cores for one task; 0 for no limit
    #[arg(long, value_name = "N")]
    max_cpus: Option<u32>,
    /// The keywords of science to prefer
    #[arg(long, value_name = "ID", num_args = 0.., value_delimiter = ',')]
    yes: Option<Vec<u32>>,
    /// The keywords of science to refuse
    #[arg(long, value_name = "ID", num_args = 0.., value_delimiter = ',')]
    no: Option<Vec<u32>>,
    /// Values for plan classes and programs to read
    #[arg(long, value_name = "NAME=VALUE", num_args = 0.., value_parser = named_value)]
    values: Option<Vec<(String, String)>>,
}

impl Command {
    pub async fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        let mut venues = BTreeMap::from_iter(
            api.fleet().get_preferences(GetPreferencesRequest { volunteer_id: self.id }).await?.into_inner().venues,
        );
        let old = venues.get(&self.venue).cloned().unwrap_or_default();
        let mut keywords = old.keywords.clone().unwrap_or_default();
        (keywords.yes, keywords.no) = (self.yes.unwrap_or(keywords.yes), self.no.unwrap_or(keywords.no));
        let new = Preferences {
            resource_share: self.resource_share.or(old.resource_share),
            refused_processors: self.refuse.unwrap_or(old.refused_processors.clone()),
            apps: self.apps.unwrap_or(old.apps.clone()),
            other_apps: self.other_apps.unwrap_or(old.other_apps),
            max_tasks: self.max_tasks.unwrap_or(old.max_tasks),
            max_cpus: self.max_cpus.unwrap_or(old.max_cpus),
            keywords: Some(keywords).filter(|keywords| *keywords != Default::default()),
            values: self.values.map_or(old.values.clone(), BTreeMap::from_iter),
        };
        // Naming a venue gives it preferences of its own, even if they are the defaults.
        if self.remove || new != old || !self.venue.is_empty() && !venues.contains_key(&self.venue) {
            let preferences = (!self.remove).then_some(new);
            api.fleet()
                .set_preferences(SetPreferencesRequest {
                    volunteer_id: self.id,
                    venue: self.venue.clone(),
                    preferences: preferences.clone(),
                })
                .await?;
            venues.remove(&self.venue);
            venues.extend(preferences.map(|new| (self.venue, new)));
        }
        output.table(venues.into_iter().map(|(venue, chosen)| {
            let keywords = chosen.keywords.unwrap_or_default();
            json!({
                "venue": venue, "resource_share": chosen.resource_share, "apps": chosen.apps,
                "other_apps": chosen.other_apps, "refuse": chosen.refused_processors, "max_tasks": chosen.max_tasks,
                "max_cpus": chosen.max_cpus, "yes": keywords.yes, "no": keywords.no, "values": chosen.values,
            })
        }))
    }
}
