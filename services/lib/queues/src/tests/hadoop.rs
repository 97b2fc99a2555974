use super::*;
use crate::hadoop::import;

fn xml(prefix: &str, properties: &[(&str, &str)]) -> String {
    let property = |(name, value): &(&str, &str)| {
        format!("<!-- c --><property><name>{prefix}{name}</name><value>{value}</value></property>")
    };
    format!(
        "<?xml version=\"1.0\"?>\n<configuration>{}</configuration>",
        String::from_iter(properties.iter().map(property))
    )
}

/// Muster has no application masters, so their budgets are named as having no meaning.
#[test]
fn yarns_defaults_and_derived_limits_are_kept() {
    let imported = import(&xml(
        "yarn.scheduler.capacity.",
        &[
            ("root.queues", "a, b"),
            ("root.acl_submit_applications", " "),
            ("root.a.capacity", "99"),
            ("root.a.capacity", "\n 10 "),
            ("root.a.minimum-user-limit-percent", "50"),
            ("root.a.user-limit-factor", "5"),
            ("root.a.acl_submit_applications", " lab"),
            ("root.a.maximum-capacity", "[memory=8Gi,vcores=400]"),
            ("root.b.capacity", "90"),
            ("root.b.acl_submit_applications", "u1,u2 lab"),
            ("root.c.capacity", "5"),
            ("maximum-am-resource-percent", "0.5"),
        ],
    ))
    .unwrap();
    let want = "root: {submit: [], reclaim: false, queues: {
        a: {capacity: 10%, maximum: 400 cpu, min_user_limit_percent: 50, user_limit_factor: 5, order: priority, submit: ['@lab'],
            limits: {accept: 1000}, user_limits: {accept: 1000}},
        b: {capacity: 90%, min_user_limit_percent: 100, user_limit_factor: 1, order: priority, submit: [u1, u2, '@lab'],
            limits: {accept: 9000}, user_limits: {accept: 9000}}}}";
    assert_eq!((imported.spec, imported.strays), (Spec::from_yaml(want).unwrap(), vec!["root.c".into()]));
    let unsupported = imported.unsupported.join(" ").replace("yarn.scheduler.capacity.", "");
    assert_eq!(unsupported, "maximum-am-resource-percent root.c.capacity root.a.maximum-capacity: memory=8Gi");
}

#[test]
fn hadoop_1s_are_too() {
    let properties = [
        ("maximum-system-jobs", "12"),
        ("default-minimum-user-limit-percent", "50"),
        ("queue.a.capacity", "50"),
        ("queue.b.capacity", "50"),
    ];
    let spec = import(&xml("mapred.capacity-scheduler.", &properties)).unwrap().spec;
    let want = "root: {capacity: 50%, min_user_limit_percent: 50, user_limit_factor: 1, order: fifo,
        limits: {accept: 60, initialize: 6, active_tasks: 200000}, user_limits: {accept: 30, initialize: 3, active_tasks: 100000}}";
    assert_eq!(Vec::from_iter(spec.root.queues.into_values().flatten()), vec![Spec::from_yaml(want).unwrap().root; 2]);
}

#[test]
fn a_file_that_cannot_be_read_is_refused_with_the_cause() {
    for (property, cause) in [
        ("<property><name>a</value></property>", "</value>"),
        ("<property><name>a&nbsp;</name></property>", "nbsp"),
        ("<property><value>1</value></property>", "missing field `name`"),
    ] {
        let refusal = import(&format!("<configuration>{property}</configuration>")).unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
