//! What a volunteer wants of the project: which apps, which processors, and how much of their time.

use std::collections::BTreeSet;

use askama::Template;
use axum::{Form, extract::Query};
use muster_proto::{EditProfileRequest, Preferences, Profile};
use tonic::Status;

use super::visitor::{Page, Visitor, see};

const PROCESSORS: [(&str, &str); 6] = [
    ("cpu", "The processor"),
    ("nvidia", "NVIDIA GPUs"),
    ("amd", "AMD GPUs"),
    ("intel_gpu", "Intel GPUs"),
    ("apple_gpu", "Apple GPUs"),
    ("other_gpu", "Other GPUs"),
];

#[derive(Template)]
#[template(path = "preferences.html")]
struct Choices<'a> {
    apps: &'a [String],
    venues: Vec<String>,
    venue: String,
    chosen: Preferences,
}

impl Choices<'_> {
    fn runs(&self, app: &String) -> bool {
        self.chosen.apps.is_empty() || self.chosen.apps.contains(app)
    }

    fn uses(&self, processor: &str) -> bool {
        !self.chosen.refused_processors.iter().any(|refused| refused == processor)
    }

    fn share(&self) -> f64 {
        self.chosen.resource_share.unwrap_or(100.0)
    }
}

/// BOINC's three, and any that the account has besides.
pub fn venues(profile: &Profile) -> Vec<String> {
    BTreeSet::from_iter(
        ["", "home", "school", "work"].map(String::from).into_iter().chain(profile.preferences.keys().cloned()),
    )
    .into_iter()
    .collect()
}

fn in_force(profile: &Profile, venue: &str) -> Preferences {
    profile.preferences.get(venue).or(profile.preferences.get("")).cloned().unwrap_or_default()
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Which {
    venue: String,
}

pub async fn show(visitor: Visitor, Query(Which { venue }): Query<Which>) -> Page {
    let (profile, _) = visitor.account(false).await?;
    visitor.page(
        "preferences",
        "Preferences",
        Choices { apps: &visitor.project.apps, venues: venues(&profile), chosen: in_force(&profile, &venue), venue },
    )
}

fn read(fields: &[(String, String)], all_apps: &[String], old: Preferences) -> Result<Preferences, Status> {
    let values =
        |name: &'static str| fields.iter().filter(move |(field, _)| field == name).map(|(_, value)| value.clone());
    let number = |name| {
        values(name)
            .next()
            .and_then(|text| text.trim().parse::<f64>().ok())
            .filter(|number| *number >= 0.0)
            .ok_or_else(|| Status::invalid_argument("A number is missing, or below 0."))
    };
    let apps = Vec::from_iter(values("app"));
    if apps.is_empty() && !all_apps.is_empty() {
        return Err(Status::invalid_argument("Choose at least one app."));
    }
    Ok(Preferences {
        // All of them includes those that are added later.
        apps: if all_apps.iter().all(|app| apps.contains(app)) { Vec::new() } else { apps },
        other_apps: values("other_apps").next().is_some(),
        refused_processors: PROCESSORS
            .iter()
            .filter(|(name, _)| !values("processor").any(|used| used == *name))
            .map(|(name, _)| name.to_string())
            .collect(),
        resource_share: Some(number("resource_share")?),
        max_tasks: number("max_tasks")? as u32,
        max_cpus: number("max_cpus")? as u32,
        ..old
    })
}

pub async fn save(visitor: Visitor, Query(which): Query<Which>, Form(fields): Form<Vec<(String, String)>>) -> Page {
    let saved = async {
        let chosen = read(&fields, &visitor.project.apps, in_force(&visitor.account(false).await?.0, &which.venue))?;
        visitor
            .edit(EditProfileRequest { preferences: [(which.venue.clone(), chosen)].into(), ..Default::default() })
            .await
    };
    match saved.await {
        Ok(()) => see(&format!("preferences?venue={}&saved", which.venue)),
        Err(status) => show(visitor.refused(status), Query(which)).await,
    }
}
