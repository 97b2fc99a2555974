use super::*;

/// With the rules that the manual shows, a GPU version and one for the processor.
fn documented(labels: &[(&str, &str)]) -> World {
    World::new(&["cuda_fermi", ""]).with(|world| {
        world.policy =
            format!("versions: {{random_factor: 0}}\n{}", include_str!("../../../../../docs/examples/rules.yaml"));
        world.info.gpus = vec![nvidia()];
        world.lane.traits.labels = labels.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    })
}

#[test]
fn the_documented_rules_steer_jobs_between_gpu_and_processor() {
    for (labels, want) in [
        (&[][..], (1, 1.0)),
        (&[("format", "v2")], (1, 1.0)),
        (&[("format", "v1")], (2, 1.0)),
        (&[("multiprocessors", "30")], (1, 1.0)),
        (&[("multiprocessors", "31")], (2, 1.0)),
        (&[("multiprocessors", "many")], (2, 1.0)),
        (&[("grid", "sparse")], (1, 4.0)),
    ] {
        expect(
            &format!("{labels:?}"),
            documented(labels).fit(|_, fit| (fit.offer.id.0, fit.estimate_scale())),
            Ok(want),
        );
    }
    for (label, reason) in [
        (("format", "v1"), "These jobs cannot use a GPU. (The project's rule no-gpu-for-v1.)"),
        (("multiprocessors", "many"), "cannot be worked out"),
    ] {
        expect(
            "with only the GPU version",
            documented(&[label]).with(|world| world.app.versions.truncate(1)).version(),
            Err(reason),
        );
    }
}

#[test]
fn a_rule_that_runs_too_long_refuses() {
    let world = World::new(&[""]).with(|world| world.policy = "rules: [{name: slow, refuse: No, when: 'host.cpu_features.exists(a, host.cpu_features.exists(b, a != b && b == \"\"))'}]".into());
    expect("few", world.version(), Ok(1));
    expect(
        "many",
        world.with(|world| world.info.cpu_features = "a ".repeat(100)).version(),
        Err("cannot be worked out"),
    );
}

fn refusal(yaml: &str) -> String {
    let mut catalogue = Catalogue { apps: vec![World::new(&["own"]).app], ..Catalogue::default() };
    Policy::from_yaml(yaml)
        .and_then(|policy| Rulebook::new(policy, &mut catalogue))
        .and_then(|book| book.check_against(&catalogue))
        .unwrap_err()
}

#[test]
fn a_faulty_rule_is_refused_when_it_is_saved() {
    let deep = format!("{}true{}", "(".repeat(990), ")".repeat(990));
    for (when, want) in [
        ("host.cpus >", "Syntax"),
        ("host.rma > 1", "no field \"rma\""),
        ("hots.cpus > 1", "hots"),
        ("host.cpus", "true or false"),
        ("host.gflops / 2 > 1.0", "rule"),
        ("host.os == \"Darwin\" && host.cpus + \"1\" == 2", "rule"),
        ("job.labels.size == \"big\"", "has(job.labels.size)"),
        ("false && sizeof(host.os) > 1", "sizeof"),
        (&deep, "rule"),
    ] {
        let got = refusal(&format!("plan_classes: {{own: {{}}}}\nrules: [{{name: r, refuse: No, when: '{when}'}}]"));
        assert!(got.contains(want), "{when}: {got}");
    }
}

#[test]
fn a_faulty_policy_is_refused_by_name() {
    for (yaml, want) in [
        ("limits: {daily_qouta: 1}", "daily_qouta"),
        ("limits: {daily_quota: 0}", "limits.daily_quota"),
        ("limits: {in_progress: {total: 0}}", "nonzero"),
        ("deadlines: {grace: 5}", "line 1"),
        ("", "keep the class"),
        ("limits: {apps: {missing: {}}}", "no such app"),
        ("plan_classes: {own: {min_gpu_ram_mb: 1}}", "no gpu_type"),
        ("plan_classes: {own: {os_regex: '('}}", "regex"),
        ("plan_classes: {native: {gpu_type: nvidia}}", "\"ati\""),
        ("rules: [{name: r, when: 'true'}]", "either"),
    ] {
        assert!(refusal(yaml).contains(want), "{yaml}: {}", refusal(yaml));
    }
    let policy =
        Policy::from_yaml(&format!("plan_classes: {{own: {{os_regex: a, cpu_frac: 0}}}}\n{}", documented(&[]).policy))
            .unwrap();
    assert_eq!(Policy::from_yaml(&policy.to_yaml()), Ok(policy));
}

#[test]
fn sign_up_and_retention_stay_unless_a_file_names_them() {
    const CAREFUL: &str = "site: {sign_up: closed}\nretention: {purge_after: null}\n";
    let old = Policy::from_yaml(&format!("{CAREFUL}limits: {{daily_quota: 7}}")).unwrap();
    for (file, want) in [
        ("{}", CAREFUL),
        ("# nothing", CAREFUL),
        ("site: {terms: Be kind.}", "site: {sign_up: closed, terms: Be kind.}\nretention: {purge_after: null}"),
        ("site: {sign_up: open}\nretention: {}", "{}"),
    ] {
        assert_eq!(old.replaced_by(file), Policy::from_yaml(want), "{file}");
    }
}
