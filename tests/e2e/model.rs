//! The state machine and the validator's rule, against a model that only counts.

use muster_model::{
    Distinct, Replication, ResultId,
    ResultState::{self, *},
    Verdict, WorkunitState,
};
use muster_proto::{Quality, Verdict as Judged};
use muster_transitioner::machine::{Copy, Ruling, Workunit};
use proptest::prelude::*;

#[derive(Debug, Clone, Copy)]
enum Event {
    Send,
    /// Of the copy at this place, counting round. A success has this output.
    Report(usize, ResultState, u8),
    TimeOut(usize),
    Cancel,
    Transition,
}

fn event() -> impl Strategy<Value = Event> {
    let ending = prop_oneof![6 => Just(Success), 2 => Just(Error), 1 => Just(Aborted), 1 => Just(Recalled)];
    prop_oneof![
        20 => Just(Event::Send),
        30 => (0..9_usize, ending, prop_oneof![3 => Just(0), 2 => 1..9_u8]).prop_map(|(at, state, output)| Event::Report(at, state, output)),
        5 => (0..9_usize).prop_map(Event::TimeOut),
        1 => Just(Event::Cancel),
        25 => Just(Event::Transition),
    ]
}

struct Run {
    unit: Workunit,
    wanted: i16,
    outputs: Vec<u8>,
    payments: Vec<u32>,
}

impl Run {
    fn count(&self, state: ResultState) -> u32 {
        self.unit.copies.iter().filter(|copy| copy.state == state).count() as u32
    }

    /// What must become of an open workunit, and with which answer.
    fn model(&self) -> (WorkunitState, Option<u8>) {
        let (rules, successes) = (self.unit.rules, self.count(Success));
        let votes = Vec::from_iter(
            self.unit
                .copies
                .iter()
                .zip(&self.outputs)
                .filter(|(copy, _)| copy.state == Success)
                .map(|(_, output)| *output),
        );
        let support = |output: u8| votes.iter().filter(|vote| **vote == output).count() as u32;
        let most = votes.iter().map(|vote| support(*vote)).max().unwrap_or(0);
        let leader = votes.iter().copied().find(|vote| support(*vote) == most);
        let is_tied = rules.quorum > 1 && votes.iter().any(|vote| Some(*vote) != leader && support(*vote) == most);
        let possible = rules.max_copies - self.count(Error) - self.count(Aborted) - self.count(TimedOut);
        if successes >= rules.quorum && 2 * most > rules.quorum && !is_tied {
            (WorkunitState::Done, leader)
        } else if self.count(Error) > rules.max_errors {
            (WorkunitState::TooManyErrors, None)
        } else if successes > rules.max_successes {
            (WorkunitState::NoAgreement, None)
        } else if possible < rules.quorum.max(successes + 1) {
            (WorkunitState::TooManyCopies, None)
        } else {
            (WorkunitState::Open, None)
        }
    }

    fn answer(&self) -> Option<u8> {
        self.unit.canonical.map(|id| self.outputs[id.0 as usize])
    }

    fn transition(&mut self) {
        let want = if self.unit.state == WorkunitState::Open { self.model() } else { (self.unit.state, self.answer()) };
        let ids = self.unit.to_judge();
        let outputs = Vec::from_iter(ids.iter().map(|id| self.outputs[id.0 as usize]).chain(self.answer()));
        let (verdicts, chosen) = muster_validator::quorum::rule(
            self.unit.quorum() as usize,
            &vec![Quality::Unspecified; ids.len()],
            self.answer().is_some(),
            |a, b| outputs[a] == outputs[b],
        );
        let verdict = |judged| match judged {
            Judged::Valid => Verdict::Valid,
            Judged::Invalid => Verdict::Invalid,
            _ => Verdict::Inconclusive,
        };
        let next = self.unit.advance(&Ruling {
            canonical: chosen.map(|at| ids[at]),
            verdicts: ids.into_iter().zip(verdicts.into_iter().map(verdict)).collect(),
        });
        (self.unit.state, self.unit.canonical, self.wanted) = (next.state, next.canonical, next.wanted);
        for (id, verdict) in next.verdicts {
            self.unit.copies[id.0 as usize].verdict = verdict;
            self.payments[id.0 as usize] += u32::from(verdict == Verdict::Valid);
        }

        assert_eq!((self.unit.state, self.answer()), want);
        let earned = self
            .unit
            .copies
            .iter()
            .zip(&self.outputs)
            .map(|(copy, output)| u32::from(copy.state == Success && Some(*output) == want.1));
        assert_eq!(self.payments, Vec::from_iter(earned), "each copy that agrees is paid once");
        let is_open = self.unit.state == WorkunitState::Open;
        assert!(
            if is_open { self.wanted > 0 || self.count(InProgress) > 0 } else { self.wanted == 0 },
            "it waits for something"
        );
    }

    fn apply(&mut self, event: Event) {
        let (copies, sent) = (&mut self.unit.copies, self.outputs.len());
        match event {
            Event::Send if self.wanted > 0 && self.unit.state == WorkunitState::Open => {
                copies.push(Copy {
                    id: ResultId(sent as i64),
                    state: InProgress,
                    verdict: Verdict::Pending,
                    straggling: false,
                });
                self.outputs.push(0);
                self.payments.push(0);
                self.wanted -= 1;
            }
            Event::Report(at, state, output)
                if sent > 0 && matches!(copies[at % sent].state, InProgress | TimedOut) =>
            {
                (copies[at % sent].state, self.outputs[at % sent]) = (state, output)
            }
            Event::TimeOut(at) if sent > 0 && copies[at % sent].state == InProgress => {
                copies[at % sent].state = TimedOut
            }
            Event::Cancel if self.unit.state == WorkunitState::Open => self.unit.state = WorkunitState::Cancelled,
            Event::Transition => self.transition(),
            _ => {}
        }
        assert!(self.outputs.len() as u32 - self.count(Recalled) <= self.unit.rules.max_copies);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, ..muster_model::seeded() })]

    #[test]
    fn any_order_of_events_ends_as_the_model_says(quorum in 1..4_u32, spare in [0..2_u32, 0..3, 0..3, 0..5], events in prop::collection::vec(event(), 0..80)) {
        let copies = quorum + spare[0];
        let rules = Replication { quorum, copies, max_errors: spare[1], max_successes: copies + spare[2], max_copies: copies + spare[3], distinct: Distinct::Volunteer, adaptive: false };
        let mut run = Run { unit: Workunit { rules, ..Workunit::default() }, wanted: copies as i16, outputs: Vec::new(), payments: Vec::new() };
        events.into_iter().for_each(|event| run.apply(event));
        // Honest hosts then end it, one way or another.
        for _ in 0..rules.max_copies + 1 {
            run.apply(Event::Send);
            (0..run.outputs.len()).for_each(|at| run.apply(Event::Report(at, Success, 0)));
            run.transition();
        }
        prop_assert_ne!(run.unit.state, WorkunitState::Open);
    }
}
