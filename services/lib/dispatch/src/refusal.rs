//! Why a host gets no work, in words for its volunteer.

use std::fmt;

use muster_model::Processor;

/// Those that say most come first, and so lead a reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Refusal<'a> {
    Banned,
    ChangingKey,
    ForeignKey,
    OldClient { min: u32 },
    NoAnonymous,
    Unavailable,
    TooSoon,
    InProgress { limit: u32 },
    Unproven { limit: u32 },
    Quota { limit: u32 },
    PerRequest { limit: u32 },
    Disk { needed: u64, usable: u64 },
    Memory { needed: u64, usable: u64 },
    Deadline,
    Bandwidth { needed: u64 },
    Forbidden(&'static str),
    Lacks(&'a str),
    Feature(&'a str),
    Below { what: &'static str, min: u64, found: u64 },
    Above { what: &'static str, max: u64, found: u64 },
    Rule { name: &'a str, message: &'a str },
    QueueLimit,
    AppNotChosen(&'a str),
    ProcessorNotChosen(Processor),
    Keyword(u32),
    Preference(&'a str),
    Beta,
    NoCredit,
    UnknownHardware,
    NeedsOwnVersion,
    NeedsOneVersion,
    NoneLeft,
    Chance,
    NoGpu(Processor),
    OtherProcessor,
    Superseded,
    Platform,
    OtherVersion,
    OtherHosts,
    NoJobs,
}

impl fmt::Display for Refusal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lack = |what, needed: u64, usable: u64| {
            write!(
                f,
                "Waiting jobs need {} MiB of {what}; BOINC may use {} MiB here.",
                needed.div_ceil(1 << 20),
                usable >> 20
            )
        };
        match *self {
            Self::Memory { needed, usable } => lack("memory", needed, usable),
            Self::Disk { needed, usable } => lack("disk space", needed, usable),
            Self::Banned => f.write_str("The project sends this computer no work."),
            Self::ChangingKey => f.write_str("The project's code-signing key is being renewed. Work follows shortly."),
            Self::ForeignKey => {
                f.write_str("This computer holds another code-signing key. Remove the project and add it again.")
            }
            Self::OldClient { min } => {
                write!(f, "The project needs BOINC {}.{}.{} or later.", min / 10_000, min / 100 % 100, min % 100)
            }
            Self::NoAnonymous => f.write_str("The project runs only its own programs. Remove app_info.xml."),
            Self::Unavailable => f.write_str("No work can be sent just now. Reports are still taken."),
            // The client looks for "too recent", and then tries again soon.
            Self::TooSoon => f.write_str("The last request for work was too recent."),
            Self::InProgress { limit } => write!(f, "This computer is at its limit of {limit} tasks in progress."),
            Self::Unproven { limit } => {
                write!(f, "This computer is at its limit of {limit} tasks in progress, which grows with valid results.")
            }
            Self::Quota { limit } => write!(f, "This computer has used its daily quota of {limit} tasks."),
            Self::PerRequest { limit } => write!(f, "One request brings at most {limit} tasks."),
            Self::Deadline => f.write_str("Waiting jobs would not be finished here by their deadline."),
            Self::Bandwidth { needed } => {
                write!(f, "Waiting jobs need a download rate of {} kB/s.", needed.div_ceil(1000))
            }
            Self::Forbidden(what) => write!(f, "Waiting jobs need {what}, which this client's settings forbid."),
            Self::Lacks(what) => write!(f, "Waiting jobs need {what}."),
            Self::Feature(name) => write!(f, "Waiting jobs need a processor with {name}."),
            Self::Below { what, min, found } => {
                write!(f, "Waiting jobs need {what} of at least {min}; here it is {found}.")
            }
            Self::Above { what, max, found } => {
                write!(f, "Waiting jobs need {what} of at most {max}; here it is {found}.")
            }
            Self::Rule { name, message } => write!(f, "{message} (The project's rule {name}.)"),
            Self::QueueLimit => f.write_str("Waiting jobs are at a limit that the project has set for them."),
            Self::AppNotChosen(app) => write!(f, "There are jobs of {app}, which your preferences leave out."),
            Self::ProcessorNotChosen(processor) => {
                write!(f, "There are jobs for the {processor} processor, which your preferences leave out.")
            }
            Self::Keyword(id) => write!(f, "Waiting jobs have the keyword {id}, which you have refused."),
            Self::Preference(name) => write!(f, "Waiting jobs depend on your preference {name}."),
            Self::Beta => f.write_str("Waiting jobs are only for beta testers."),
            Self::NoCredit => f.write_str("Waiting jobs are only for computers that have earned credit."),
            Self::UnknownHardware => {
                f.write_str("Waiting jobs need a known kind of system and processor, so that their copies agree.")
            }
            Self::NeedsOwnVersion => {
                f.write_str("Waiting jobs are of apps for which app_info.xml has no program that will do.")
            }
            Self::NeedsOneVersion => f.write_str("Waiting jobs must run the project's own programs."),
            Self::NoneLeft => f.write_str("No job is left for this computer of which you have not already had a copy."),
            Self::Chance => f.write_str("Waiting jobs go to only some requests, chosen at random."),
            Self::NoGpu(processor) => write!(f, "Waiting jobs need a GPU of the type {processor}."),
            Self::OtherProcessor => {
                f.write_str("Waiting jobs are for a kind of processor that this request wants no work for.")
            }
            Self::Superseded => f.write_str("A newer version takes its place."),
            Self::Platform => f.write_str("Waiting jobs have no program for this kind of computer."),
            Self::OtherVersion => f.write_str("Waiting jobs need a version that this computer does not run."),
            Self::OtherHosts => f.write_str("Waiting jobs are meant for other computers."),
            Self::NoJobs => f.write_str("No jobs are waiting."),
        }
    }
}
