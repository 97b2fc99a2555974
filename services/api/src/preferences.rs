//! Checks what volunteers want of the project.

use muster_boinc::reply::is_preference_name;
use muster_model::{Catalogue, Processor};
use muster_proto::Preferences;
use tonic::Status;

use crate::{
    apps::app_named,
    conventions::{check_text, invalid},
};

const MAX_ITEMS: usize = 200;

pub fn check(chosen: &Preferences, catalogue: &Catalogue) -> Result<(), Status> {
    let keywords = chosen.keywords.as_ref().map_or(0, |keywords| keywords.yes.len() + keywords.no.len());
    if [keywords, chosen.apps.len(), chosen.values.len(), chosen.refused_processors.len()]
        .iter()
        .any(|&count| count > MAX_ITEMS)
    {
        return Err(invalid("preferences", format!("each list may have {MAX_ITEMS} items")));
    }
    if chosen.resource_share.is_some_and(|share| !(0.0..=1e7).contains(&share)) {
        return Err(invalid("resource_share", "the resource share must be from 0 to 10,000,000"));
    }
    chosen.apps.iter().try_for_each(|name| app_named(catalogue, name).map(drop))?;
    chosen
        .refused_processors
        .iter()
        .try_for_each(|name| name.parse::<Processor>().map(drop).map_err(|why| invalid("refused_processors", why)))?;
    chosen.values.iter().try_for_each(|(name, value)| match is_preference_name(name) {
        true => check_text("value", value, 200),
        false => Err(invalid(
            "values",
            format!("{name:.80?} is not allowed: use letters, digits and '_', and no name that the client acts on"),
        )),
    })
}
