//! The operator's rules: CEL expressions over a job, a host and a version.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, LazyLock},
};

use cel::{
    Context, Env, ExecutionError, IdedExpr, RuntimeOptions, Value,
    common::ast::{Expr, LiteralValue},
};
use muster_model::Lane;
use muster_proto::Gpu;

use crate::{Applicant, Fit, MIB, Program, Refusal, policy::Rule};

const MAX_RULES: usize = 100;
const MAX_SOURCE_BYTES: usize = 2000;
const MAX_ITERATIONS: u64 = 1000;
const FAULT: &str = "A rule of the project cannot be worked out for waiting jobs.";

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    environment.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    Arc::new(environment)
});

/// What a field is read from.
struct Subject<'s, 'a> {
    host: &'s Applicant<'a>,
    lane: &'s Lane,
    fit: &'s Fit<'a>,
}

impl Subject<'_, '_> {
    fn gpu<T: Default>(&self, read: impl Fn(&Gpu) -> T) -> T {
        self.fit.offer.usage.gpu.map(read).unwrap_or_default()
    }
}

#[derive(Clone, Copy)]
enum Read {
    Text(for<'s> fn(&'s Subject) -> &'s str),
    Whole(fn(&Subject) -> i64),
    Real(fn(&Subject) -> f64),
    Flag(fn(&Subject) -> bool),
    Words(fn(&Subject) -> Vec<String>),
    Labels,
}

use Read::*;

const VARIABLES: [&str; 3] = ["host", "job", "version"];

/// Each variable's fields, in that order. `version.gpu_*` describe the GPU that it would use.
const FIELDS: [&[(&str, Read)]; 3] = [
    &[
        ("id", Whole(|of| of.host.dossier.host.0.into())),
        ("account", Whole(|of| of.host.dossier.volunteer.0.into())),
        ("team", Whole(|of| of.host.dossier.team.map_or(0, |id| id.0.into()))),
        ("platform", Text(|of| of.host.platform())),
        ("os", Text(|of| &of.host.info.os)),
        ("os_version", Text(|of| &of.host.info.os_version)),
        ("cpu_vendor", Text(|of| &of.host.info.cpu_vendor)),
        ("cpu_model", Text(|of| &of.host.info.cpu_model)),
        ("cpu_features", Words(|of| of.host.info.cpu_features.split_whitespace().map(str::to_lowercase).collect())),
        ("cpus", Whole(|of| of.host.cpus.into())),
        ("gflops", Real(|of| of.host.flops / 1e9)),
        ("memory_mb", Whole(|of| (of.host.memory_bytes >> 20) as i64)),
        ("client_version", Whole(|of| of.host.info.client_version.into())),
    ],
    &[
        ("app", Text(|of| &of.fit.app.name)),
        ("batch", Whole(|of| of.lane.batch.0)),
        ("owner", Text(|of| &of.lane.owner_name)),
        ("priority", Whole(|of| of.lane.priority.into())),
        ("labels", Labels),
        ("size_class", Whole(|of| of.lane.traits.size_class.map_or(-1, i64::from))),
        ("fpops", Real(|of| of.lane.needs.fpops as f64)),
        ("memory_mb", Whole(|of| (of.lane.needs.memory_bytes >> 20) as i64)),
        ("disk_mb", Whole(|of| (of.lane.needs.disk_bytes >> 20) as i64)),
    ],
    &[
        ("number", Whole(|of| of.fit.offer.program.identity().0.into())),
        ("platform", Text(|of| of.fit.offer.program.identity().1)),
        ("plan_class", Text(|of| of.fit.offer.program.identity().2)),
        ("processor", Text(|of| of.fit.offer.usage.processor.name())),
        ("anonymous", Flag(|of| matches!(of.fit.offer.program, Program::Own(_)))),
        ("cpus", Real(|of| of.fit.offer.usage.cpus)),
        ("valid_streak", Whole(|of| of.host.standing(of.fit.offer.id).streak.into())),
        ("gpu_model", Text(|of| of.fit.offer.usage.gpu.map_or("", |gpu| &gpu.model))),
        ("gpu_memory_mb", Whole(|of| of.gpu(|gpu| (gpu.memory_bytes / MIB) as i64))),
        ("gpu_multiprocessors", Whole(|of| of.gpu(|gpu| gpu.multiprocessors.into()))),
        ("gpu_driver_version", Whole(|of| of.gpu(|gpu| gpu.driver_version as i64))),
        ("gpu_compute_capability", Whole(|of| of.gpu(|gpu| gpu.compute_capability.into()))),
    ],
];

impl Read {
    fn of(self, subject: &Subject) -> Value {
        match self {
            Text(read) => read(subject).into(),
            Whole(read) => Value::Int(read(subject)),
            Real(read) => Value::Float(read(subject)),
            Flag(read) => Value::Bool(read(subject)),
            Words(read) => read(subject).into(),
            Labels => HashMap::<_, _>::from_iter(subject.lane.traits.labels.clone()).into(),
        }
    }

    /// A value of the right type.
    fn sample(self, labels: &BTreeSet<String>) -> Value {
        match self {
            Text(_) => "1".into(),
            Whole(_) => Value::Int(1),
            Real(_) => Value::Float(1.0),
            Flag(_) => Value::Bool(true),
            Words(_) => vec!["1"].into(),
            Labels => HashMap::<_, _>::from_iter(labels.iter().map(|name| (name.clone(), "1"))).into(),
        }
    }
}

#[derive(Default)]
pub struct Rules {
    rules: Vec<(Rule, cel::Program)>,
    /// Of each variable, only the fields that some rule reads.
    read: [Vec<(&'static str, Read)>; 3],
}

/// Visits every part of an expression, with whether it is inside a loop.
fn walk<'e>(node: &'e IdedExpr, in_loop: bool, visit: &mut impl FnMut(&'e IdedExpr, bool)) {
    visit(node, in_loop);
    match &node.expr {
        Expr::Call(call) => {
            call.target.as_deref().into_iter().chain(&call.args).for_each(|part| walk(part, in_loop, visit))
        }
        Expr::List(list) => list.elements.iter().for_each(|part| walk(part, in_loop, visit)),
        Expr::Select(select) => walk(&select.operand, in_loop, visit),
        Expr::Map(map) => {
            for entry in &map.entries {
                if let cel::common::ast::EntryExpr::MapEntry(entry) = &entry.expr {
                    [&entry.key, &entry.value].into_iter().for_each(|part| walk(part, in_loop, visit));
                }
            }
        }
        Expr::Comprehension(each) => {
            walk(&each.iter_range, in_loop, visit);
            walk(&each.loop_step, true, visit);
        }
        _ => {}
    }
}

fn parts(program: &cel::Program) -> Vec<(&IdedExpr, bool)> {
    let mut parts = Vec::new();
    walk(program.expression(), false, &mut |part, in_loop| parts.push((part, in_loop)));
    parts
}

impl Rules {
    pub fn compile(rules: &[Rule]) -> Result<Self, String> {
        if rules.len() > MAX_RULES {
            return Err(format!("a policy may have {MAX_RULES} rules"));
        }
        let mut compiled = Self::default();
        for rule in rules {
            compiled.add(rule).map_err(|why| format!("rule {:.80?}: {why}", rule.name))?;
        }
        Ok(compiled)
    }

    fn add(&mut self, rule: &Rule) -> Result<(), String> {
        muster_model::check_plain_name("the name", &rule.name).map_err(|why| why.to_string())?;
        match (&rule.refuse, rule.speed_factor) {
            (Some(message), None) if (1..=500).contains(&message.len()) && !message.contains(char::is_control) => {}
            (None, Some(factor)) if (1e-3..=1e3).contains(&factor) => {}
            _ => {
                return Err(
                    "it needs either `refuse`, with one line of up to 500 bytes, or `speed_factor`, from 0.001 to 1000"
                        .into(),
                );
            }
        }
        if rule.when.len() > MAX_SOURCE_BYTES {
            return Err(format!("`when` may have {MAX_SOURCE_BYTES} bytes"));
        }
        let program = ENVIRONMENT.compile(&rule.when).map_err(|errors| errors.to_string())?;
        for (part, _) in parts(&program) {
            let Expr::Select(select) = &part.expr else { continue };
            let Some(at) =
                VARIABLES.iter().position(|name| matches!(&select.operand.expr, Expr::Ident(ident) if ident == name))
            else {
                continue;
            };
            let names = || Vec::from_iter(FIELDS[at].iter().map(|(name, _)| *name)).join(", ");
            let field = FIELDS[at].iter().find(|(name, _)| *name == select.field);
            let field =
                field.ok_or_else(|| format!("{} has no field {:?}, only {}", VARIABLES[at], select.field, names()))?;
            if self.read[at].iter().all(|(name, _)| *name != field.0) {
                self.read[at].push(*field);
            }
        }
        self.rules.push((rule.clone(), program));
        Ok(())
    }

    fn variable(&self, at: usize, value: impl Fn(Read) -> Value) -> Value {
        HashMap::<_, _>::from_iter(self.read[at].iter().map(|&(name, read)| (name, value(read)))).into()
    }

    fn context(values: [Value; 3]) -> Context<'static, 'static> {
        let mut context = Context::with_env(ENVIRONMENT.clone());
        VARIABLES.into_iter().zip(values).for_each(|(name, value)| context.add_variable_from_value(name, value));
        context
    }

    /// CEL finds a wrong type only when it gets there, so each part is run by itself on sample values.
    pub fn try_out(&self) -> Result<(), String> {
        for (rule, program) in &self.rules {
            let fault = |why: String| format!("rule {:?}: {why}", rule.name);
            let word = |(part, _): &(&IdedExpr, bool)| match &part.expr {
                Expr::Select(select) => Some(select.field.clone()),
                Expr::Literal(LiteralValue::String(text)) => Some(text.to_string()),
                _ => None,
            };
            let parts = parts(program);
            let sample = |labels: BTreeSet<String>| {
                Self::context([0, 1, 2].map(|at| self.variable(at, |read| read.sample(&labels))))
            };
            let labelled = sample(parts.iter().filter_map(word).collect());
            for (part, _) in parts.iter().rev().filter(|(_, in_loop)| !in_loop) {
                match labelled.resolve(part) {
                    // These follow from the sample's values, not from the rule.
                    Ok(_)
                    | Err(
                        ExecutionError::DivisionByZero(_)
                        | ExecutionError::RemainderByZero(_)
                        | ExecutionError::IndexOutOfBounds(_),
                    ) => {}
                    Err(error) => return Err(fault(error.to_string())),
                }
            }
            if matches!(program.execute(&labelled), Ok(value) if !matches!(value, Value::Bool(_))) {
                return Err(fault("`when` must be true or false".into()));
            }
            let is_guarded = |name: &str| {
                rule.when.contains(&format!("has(job.labels.{name})")) || rule.when.contains("in job.labels")
            };
            let bare = sample(BTreeSet::new());
            for (part, _) in &parts {
                if let Err(ExecutionError::NoSuchKey(name)) = bare.resolve(part)
                    && !is_guarded(&name)
                {
                    return Err(fault(format!(
                        "not every job has the label {name:?}: begin with `has(job.labels.{name}) &&`"
                    )));
                }
            }
        }
        Ok(())
    }

    /// The product of the speed factors that apply. A rule that cannot be worked out refuses.
    pub fn judge<'a>(&'a self, host: &Applicant<'a>, lane: &Lane, fit: &Fit<'a>) -> Result<f64, Refusal<'a>> {
        if self.rules.is_empty() {
            return Ok(1.0);
        }
        let subject = Subject { host, lane, fit };
        let variable = |at| self.variable(at, |read| read.of(&subject));
        let context = Self::context([host.variable.get_or_init(|| variable(0)).clone(), variable(1), variable(2)]);
        let product = self.rules.iter().try_fold(1.0, |product, (rule, program)| {
            match (program.execute(&context), rule.speed_factor) {
                (Ok(Value::Bool(false)), _) => Ok(product),
                (Ok(Value::Bool(true)), Some(factor)) => Ok(product * factor),
                (Ok(Value::Bool(true)), None) => {
                    Err(Refusal::Rule { name: &rule.name, message: rule.refuse.as_deref().unwrap_or_default() })
                }
                _ => Err(Refusal::Rule { name: &rule.name, message: FAULT }),
            }
        });
        product.map(|product: f64| product.clamp(1e-3, 1e3))
    }
}
