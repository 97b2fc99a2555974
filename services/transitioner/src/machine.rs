//! The workunit state machine. No I/O and no clock: time-outs reach it as results that have timed out.
//!
//! The next state follows from the results alone, so a transition may be repeated, skipped or run late.

use muster_model::{COPY_SPAN, Replication, ResultId, ResultState, Urgency, Verdict, WorkunitState};
use muster_store::transitions::Transition;

#[derive(Debug, Clone, Default)]
pub struct Workunit {
    pub rules: Replication,
    pub state: WorkunitState,
    pub canonical: Option<ResultId>,
    pub copies: Vec<Copy>,
    /// Its first copy went to a trusted host.
    pub alone: bool,
    /// Its target has had the one copy that it can.
    pub has_no_takers: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Copy {
    pub id: ResultId,
    pub state: ResultState,
    pub verdict: Verdict,
    /// It is still wanted, but no longer counted on.
    pub straggling: bool,
}

/// What the validator made of the copies that were put to it.
#[derive(Debug, Default)]
pub struct Ruling {
    pub verdicts: Vec<(ResultId, Verdict)>,
    pub canonical: Option<ResultId>,
}

impl Copy {
    fn has_gone_wrong(&self) -> bool {
        matches!(self.state, ResultState::Error | ResultState::TimedOut | ResultState::Aborted)
            || matches!(self.verdict, Verdict::Invalid | Verdict::Unusable | Verdict::HostFault)
    }

    fn is_undecided(&self) -> bool {
        self.state == ResultState::Success && !self.verdict.is_final()
    }
}

impl Workunit {
    /// A trusted host's copy needs no other, until something is wrong with it.
    fn rules_for(&self, copies: &[Copy]) -> Replication {
        let stands = matches!(copies, [only] if !only.has_gone_wrong() && !only.straggling && only.state != ResultState::Recalled && only.verdict != Verdict::Inconclusive);
        let max_copies = if self.has_no_takers { 0 } else { self.rules.max_copies };
        if self.alone && stands {
            Replication { quorum: 1, copies: 1, ..self.rules }
        } else {
            Replication { max_copies, ..self.rules }
        }
    }

    pub fn quorum(&self) -> u32 {
        self.rules_for(&self.copies).quorum
    }

    /// The failed copies that no validator has looked at.
    pub fn unchecked_failures(&self) -> impl Iterator<Item = ResultId> {
        let is_new = |copy: &&Copy| {
            copy.state == ResultState::Error
                && copy.verdict == Verdict::Pending
                && self.state != WorkunitState::Cancelled
        };
        self.copies.iter().filter(is_new).map(|copy| copy.id)
    }

    /// The copies to put to the validator now, if any.
    pub fn to_judge(&self) -> Vec<ResultId> {
        let undecided: Vec<&Copy> = self.copies.iter().filter(|copy| copy.is_undecided()).collect();
        let worthwhile = match self.state {
            WorkunitState::Open => {
                undecided.len() >= self.quorum() as usize
                    && undecided.iter().any(|copy| copy.verdict == Verdict::Pending)
            }
            WorkunitState::Done => true,
            _ => false,
        };
        if worthwhile { undecided.iter().map(|copy| copy.id).collect() } else { Vec::new() }
    }

    /// `ruling` covers the copies that [`Self::to_judge`] gave.
    pub fn advance(&self, ruling: &Ruling) -> Transition {
        let mut copies = self.copies.clone();
        for copy in copies.iter_mut().filter(|copy| !copy.verdict.is_final()) {
            if let Some((_, verdict)) = ruling.verdicts.iter().find(|(id, _)| *id == copy.id) {
                copy.verdict = *verdict;
            }
        }
        let (state, wanted, canonical) = match (self.state, ruling.canonical) {
            (WorkunitState::Open, Some(canonical)) => (WorkunitState::Done, 0, Some(canonical)),
            (WorkunitState::Open, None) => match copies_wanted(&self.rules_for(&copies), &copies) {
                Ok(wanted) => (WorkunitState::Open, wanted as i16, None),
                Err(failure) => (failure, 0, None),
            },
            (ended, _) => (ended, 0, self.canonical),
        };
        if !matches!(state, WorkunitState::Open | WorkunitState::Done) {
            copies.iter_mut().filter(|copy| copy.is_undecided()).for_each(|copy| copy.verdict = Verdict::Unchecked);
        }
        let changed = copies.iter().zip(&self.copies).filter(|(now, before)| now.verdict != before.verdict);
        // Copies that are aborted because nobody wants them are no news to the submitter.
        let abandoned = matches!(state, WorkunitState::Cancelled | WorkunitState::Retried | WorkunitState::Aborted);
        let disputed = |copy: &Copy| matches!(copy.verdict, Verdict::Inconclusive | Verdict::Unchecked);
        let running = || copies.iter().filter(|copy| copy.state == ResultState::InProgress);
        let counted_on = Vec::from_iter(copies.iter().map(|&copy| Copy { straggling: false, ..copy }));
        let urgency = if wanted == 0 {
            Urgency::Usual
        } else if copies_wanted(&self.rules_for(&counted_on), &counted_on) == Ok(0) {
            Urgency::Straggler
        } else if copies.iter().any(|copy| copy.has_gone_wrong() || disputed(copy)) {
            Urgency::Retry
        } else {
            Urgency::Usual
        };
        let failures = copies.iter().filter(|copy| !abandoned && (copy.has_gone_wrong() || disputed(copy)));
        Transition {
            state,
            wanted,
            canonical,
            verdicts: changed.map(|(copy, _)| (copy.id, copy.verdict)).collect(),
            failures: failures.map(|copy| copy.id).collect(),
            urgency,
            frees_bond: running().next().is_none() && !copies.iter().any(Copy::is_undecided),
            unneeded: running().filter(|_| state != self.state).map(|copy| copy.id).collect(),
            ..Transition::default()
        }
    }
}

/// How many more copies a workunit without an answer needs, or why it is given up.
fn copies_wanted(rules: &Replication, copies: &[Copy]) -> Result<u32, WorkunitState> {
    let count = |matches: fn(&Copy) -> bool| copies.iter().filter(|copy| matches(copy)).count() as u32;
    let running = count(|copy| copy.state == ResultState::InProgress);
    let successes = count(Copy::is_undecided);
    // Time-outs and aborts say nothing against the job. They only use up its copies.
    let errors = count(|copy| {
        copy.state == ResultState::Error || matches!(copy.verdict, Verdict::Unusable | Verdict::HostFault)
    });
    let counted = count(|copy| copy.state != ResultState::Recalled);
    let room = rules.max_copies.saturating_sub(counted).min((COPY_SPAN as u32 - 1).saturating_sub(copies.len() as u32));
    // A quorum that disagrees needs one more voice.
    let needed = rules.quorum.max(successes + 1);
    if errors > rules.max_errors {
        Err(WorkunitState::TooManyErrors)
    } else if successes > rules.max_successes {
        Err(WorkunitState::NoAgreement)
    } else if successes + running + room < needed {
        Err(WorkunitState::TooManyCopies)
    } else {
        let straggling = count(|copy| copy.state == ResultState::InProgress && copy.straggling);
        Ok(needed.max(rules.copies).saturating_sub(successes + running - straggling).min(room))
    }
}

#[cfg(test)]
mod tests {
    use muster_model::{
        Distinct,
        ResultState::*,
        WorkunitState::{Cancelled, Done, NoAgreement, Open, TooManyCopies, TooManyErrors},
    };
    use proptest::prelude::*;

    use super::*;

    const RULES: Replication = Replication {
        quorum: 2,
        copies: 2,
        max_errors: 2,
        max_successes: 3,
        max_copies: 6,
        distinct: Distinct::Volunteer,
        adaptive: false,
    };

    /// r running, s straggling, t timed out, e error, a aborted, c recalled; and successes: p pending, ? inconclusive, v valid, u unusable.
    fn workunit(state: WorkunitState, copies: &str) -> Workunit {
        let copy = |(id, letter)| {
            let (state, verdict) = match letter {
                'r' | 's' => (InProgress, Verdict::Pending),
                't' => (TimedOut, Verdict::Pending),
                'e' => (Error, Verdict::Pending),
                'a' => (Aborted, Verdict::Pending),
                'c' => (Recalled, Verdict::Pending),
                'p' => (Success, Verdict::Pending),
                '?' => (Success, Verdict::Inconclusive),
                'v' => (Success, Verdict::Valid),
                _ => (Success, Verdict::Unusable),
            };
            Copy { id: ResultId(id), state, verdict, straggling: letter == 's' }
        };
        let canonical = (state == Done).then_some(ResultId(0));
        Workunit {
            rules: RULES,
            state,
            canonical,
            copies: (0..).zip(copies.chars()).map(copy).collect(),
            ..Workunit::default()
        }
    }

    #[test]
    fn copies_and_failures() {
        for (case, copies, want) in [
            ("one has yet to be sent", "p", (Open, 1)),
            ("waiting for the second", "pr", (Open, 0)),
            ("an error is replaced", "er", (Open, 1)),
            ("so is a time-out", "tt", (Open, 2)),
            ("disagreement needs one more", "??", (Open, 1)),
            ("and only one", "??r", (Open, 0)),
            ("errors up to the limit", "ee", (Open, 2)),
            ("errors past it", "eeu", (TooManyErrors, 0)),
            ("aborts are not errors", "aaa", (Open, 2)),
            ("recalled copies do not count at all", "ccccccc", (Open, 2)),
            ("too many that disagree", "????", (NoAgreement, 0)),
            ("no room for a quorum", "ttttt", (TooManyCopies, 0)),
            ("the last copies may still agree", "ttttrr", (Open, 0)),
        ] {
            let next = workunit(Open, copies).advance(&Ruling::default());
            assert_eq!((next.state, next.wanted), want, "{case}");
        }
    }

    #[test]
    fn why_a_copy_is_wanted_and_what_it_is_tied_to() {
        for (copies, want) in [
            ("p", (1, Urgency::Usual, false)),
            ("pe", (1, Urgency::Retry, false)),
            ("ee", (2, Urgency::Retry, true)),
            ("ps", (1, Urgency::Straggler, false)),
            ("psr", (0, Urgency::Usual, false)),
            ("es", (2, Urgency::Retry, false)),
        ] {
            let next = workunit(Open, copies).advance(&Ruling::default());
            assert_eq!((next.wanted, next.urgency, next.frees_bond), want, "{copies}");
        }
        let ruling = Ruling { verdicts: vec![], canonical: Some(ResultId(0)) };
        assert_eq!(workunit(Open, "psp").advance(&ruling).unneeded, [ResultId(1)]);
    }

    #[test]
    fn a_trusted_copy_stands_alone_until_something_is_wrong_with_it() {
        for (copies, quorum, wanted) in [("r", 1, 0), ("p", 1, 1), ("t", 2, 2), ("?", 2, 1), ("u", 2, 2), ("c", 2, 2)] {
            let unit = Workunit { alone: true, ..workunit(Open, copies) };
            let suspicious = Ruling {
                verdicts: unit.to_judge().into_iter().map(|id| (id, Verdict::Inconclusive)).collect(),
                canonical: None,
            };
            assert_eq!((unit.quorum(), unit.advance(&suspicious).wanted), (quorum, wanted), "{copies}");
        }
    }

    #[test]
    fn a_job_fails_once_its_only_possible_host_has() {
        let rules = Replication { quorum: 1, copies: 1, ..RULES };
        let state = |copies| {
            Workunit { rules, has_no_takers: true, ..workunit(Open, copies) }.advance(&Ruling::default()).state
        };
        assert_eq!([state("r"), state("e")], [Open, TooManyCopies]);
    }

    #[test]
    fn only_news_is_put_to_the_validator() {
        for (case, state, copies, want) in [
            ("below the quorum", Open, "pr", &[][..]),
            ("a quorum", Open, "pep", &[0, 2]),
            ("nothing new", Open, "??t", &[]),
            ("a new voice", Open, "??p", &[0, 1, 2]),
            ("a late success", Done, "vvp", &[2]),
            ("after failure", TooManyErrors, "eeepp", &[]),
        ] {
            let ids: Vec<i64> = workunit(state, copies).to_judge().iter().map(|id| id.0).collect();
            assert_eq!(ids, want, "{case}");
        }
    }

    #[test]
    fn an_ended_workunit_stays_as_it_ended() {
        let ruling = Ruling { verdicts: vec![], canonical: Some(ResultId(1)) };
        let cancelled = workunit(Cancelled, "pp").advance(&ruling);
        let unchecked = vec![(ResultId(0), Verdict::Unchecked), (ResultId(1), Verdict::Unchecked)];
        assert_eq!(
            cancelled,
            Transition {
                state: Cancelled,
                wanted: 0,
                canonical: None,
                verdicts: unchecked,
                frees_bond: true,
                ..Transition::default()
            }
        );
        let done = workunit(Done, "vveeeet").advance(&ruling);
        let failures = (2..7).map(ResultId).collect();
        assert_eq!(
            done,
            Transition {
                state: Done,
                wanted: 0,
                canonical: Some(ResultId(0)),
                failures,
                frees_bond: true,
                ..Transition::default()
            }
        );
    }

    proptest! {
        #![proptest_config(muster_model::seeded())]

        /// Sends every copy that is wanted and ends each as the dice say, with a validator that never finds a quorum.
        #[test]
        fn every_workunit_waits_for_something_and_ends(fates in prop::collection::vec(0..4_usize, 6), copies in 2..4_u32) {
            let mut unit = Workunit { rules: Replication { copies, ..RULES }, ..workunit(Open, "") };
            for fate in fates.into_iter().map(Some).chain([None]) {
                let verdicts = unit.to_judge().into_iter().map(|id| (id, Verdict::Inconclusive)).collect();
                let next = unit.advance(&Ruling { verdicts, canonical: None });
                next.verdicts.iter().for_each(|(id, verdict)| unit.copies[id.0 as usize].verdict = *verdict);
                unit.state = next.state;
                for _ in 0..next.wanted {
                    unit.copies.push(Copy { id: ResultId(unit.copies.len() as i64), state: InProgress, verdict: Verdict::Pending, straggling: false });
                }
                prop_assert!(unit.copies.len() <= RULES.max_copies as usize);
                prop_assert_eq!(unit.advance(&Ruling::default()).wanted, 0);
                let running = unit.copies.iter_mut().find(|copy| copy.state == InProgress);
                prop_assert!(running.is_some() || next.state != Open);
                if let (Some(copy), Some(fate)) = (running, fate) {
                    copy.state = [Success, Error, TimedOut, Aborted][fate];
                }
            }
            prop_assert_ne!(unit.state, Open);
        }
    }
}
