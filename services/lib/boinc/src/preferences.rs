//! Project preferences, as clients, account managers and BOINC's database have them.

use std::collections::HashMap;

use muster_proto::Preferences;

use crate::{
    GPU_KINDS,
    reply::is_preference_name,
    tree::{self, Fault, Node},
    write::Xml,
};

/// With the processor that each refuses.
const FLAGS: [(&str, &str); 5] = [
    ("no_cpu", "cpu"),
    ("no_cuda", "nvidia"),
    ("no_ati", "amd"),
    ("no_intel_gpu", "intel_gpu"),
    ("no_apple_gpu", "apple_gpu"),
];

fn kinds() -> impl Iterator<Item = (&'static str, &'static str)> {
    GPU_KINDS.iter().map(|kind| (kind.processor, kind.reply_type)).chain([("cpu", "CPU")])
}

pub(crate) fn write(xml: &mut Xml, chosen: &Preferences) {
    xml.leaf("resource_share", chosen.resource_share.unwrap_or(100.0));
    kinds()
        .filter(|(processor, _)| chosen.refused_processors.iter().any(|name| name == processor))
        .for_each(|(_, kind)| xml.leaf("no_rsc", kind));
    xml.element("project_specific", |xml| {
        chosen
            .values
            .iter()
            .filter(|(name, _)| is_preference_name(name))
            .for_each(|(name, value)| xml.leaf(name, value))
    });
}

pub(crate) fn write_all(xml: &mut Xml, venues: &HashMap<String, Preferences>) {
    xml.element("project_preferences", |xml| {
        write(xml, &venues.get("").cloned().unwrap_or_default());
        for (venue, chosen) in venues.iter().filter(|(venue, _)| !venue.is_empty()) {
            xml.markup("<venue name=\"");
            xml.text(venue);
            xml.markup("\">\n");
            write(xml, chosen);
            xml.markup("</venue>\n");
        }
    });
}

#[derive(Debug, Default, PartialEq)]
pub struct Read {
    pub venues: HashMap<String, Preferences>,
    pub wants_beta: bool,
}

/// `app_name` gives the app that has one of BOINC's ids. What a venue's block does not speak of stays as it is in `old`.
pub fn read(
    text: &str,
    old: &HashMap<String, Preferences>,
    app_name: impl Fn(i64) -> Option<String>,
) -> Result<Read, Fault> {
    let (file, mut all) = (tree::parse(text)?, Read::default());
    let Some(root) = file.child("project_preferences") else { return Ok(all) };
    for block in [root].into_iter().chain(root.all("venue").filter(|venue| !venue.label.is_empty())) {
        all.wants_beta |= block.flag_of("allow_beta_work")?;
        all.venues
            .insert(block.label.clone(), venue(block, old.get(&block.label).cloned().unwrap_or_default(), &app_name)?);
    }
    Ok(all)
}

fn venue(
    block: &Node,
    mut chosen: Preferences,
    app_name: impl Fn(i64) -> Option<String>,
) -> Result<Preferences, Fault> {
    chosen.resource_share =
        block.child("resource_share").filter(|share| !share.text.is_empty()).map(Node::amount).transpose()?;
    chosen.refused_processors = kinds()
        .filter(|(_, kind)| block.all("no_rsc").any(|refusal| refusal.text == *kind))
        .map(|(name, _)| name.into())
        .collect();
    for (flag, processor) in FLAGS {
        chosen.refused_processors.extend(block.flag_of(flag)?.then(|| processor.to_owned()));
    }
    let own = block.inside("project_specific");
    let apps = Vec::from_iter(own.inside("apps_selected").all("app_id").filter_map(|id| app_name(id.whole().ok()?)));
    if !apps.is_empty() {
        chosen.apps = apps;
    }
    for option in
        block.all("project_specific").flat_map(|own| &own.children).filter(|option| option.children.is_empty())
    {
        match &*option.name {
            "allow_non_preferred_apps" => chosen.other_apps = option.flag()?,
            "max_jobs" => chosen.max_tasks = own.amount_of("max_jobs")? as u32,
            "max_cpus" => chosen.max_cpus = own.amount_of("max_cpus")? as u32,
            name if name != "app_id" && is_preference_name(name) => {
                drop(chosen.values.insert(name.into(), option.text.clone()))
            }
            _ => {}
        }
    }
    Ok(chosen)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_reads_back() {
        let work = Preferences {
            resource_share: Some(0.0),
            refused_processors: vec!["nvidia".into(), "cpu".into()],
            values: [("colour".into(), "<&>".into())].into(),
            ..Default::default()
        };
        let venues = HashMap::from([
            (String::new(), Preferences { resource_share: Some(50.0), ..Default::default() }),
            ("work".into(), work),
        ]);
        let mut xml = Xml::default();
        write_all(&mut xml, &venues);
        assert_eq!(read(&xml.finish(), &HashMap::new(), |_| None).unwrap().venues, venues);
    }
}
