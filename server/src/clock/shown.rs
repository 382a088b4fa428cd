//! Turns the server's times into the wall clock's, in what leaves the server.

use dialhome_shared::api::{
    DriftOverview, DriftVerdict, DriftedNode, Event, Feed, Metric, Node, NodeProgress, NodeSummary,
    OperatorInfo, Overview, Page, PastStep, Phase, PlanDrift, Refused, Run, RunProgress, Schedule,
    SecretInfo, StageProgress, StepResult, TokenInfo,
};
use dialhome_shared::units::{Span, Time};

pub trait Shown {
    fn set_back(&mut self, by: Span);
}

pub fn shown<T: Shown>(mut value: T) -> T {
    value.set_back(super::ahead());
    value
}

impl Shown for Time {
    fn set_back(&mut self, by: Span) {
        *self = self.on_clock(by);
    }
}

impl<T: Shown> Shown for Option<T> {
    fn set_back(&mut self, by: Span) {
        self.iter_mut().for_each(|value| value.set_back(by));
    }
}

impl<T: Shown> Shown for Vec<T> {
    fn set_back(&mut self, by: Span) {
        self.iter_mut().for_each(|value| value.set_back(by));
    }
}

impl<T: Shown> Shown for Page<T> {
    fn set_back(&mut self, by: Span) {
        self.items.set_back(by);
    }
}

impl<F> Shown for Node<F> {
    fn set_back(&mut self, by: Span) {
        self.created_at.set_back(by);
        self.last_seen_at.set_back(by);
        self.drift.set_back(by);
    }
}

impl Shown for Event {
    fn set_back(&mut self, by: Span) {
        if let Self::Step(step) = self {
            step.set_back(by);
        }
    }
}

/// Each body, with its fields that hold times.
macro_rules! shown {
    ($($body:ty { $($field:ident),+ })+) => {
        $(impl Shown for $body {
            fn set_back(&mut self, by: Span) {
                $(self.$field.set_back(by);)+
            }
        })+
    };
}

shown! {
    DriftOverview { plans, items }
    DriftVerdict { checked_at }
    DriftedNode { verdict }
    Feed { run, events }
    NodeProgress { step }
    NodeSummary { node, latest }
    Metric { time }
    OperatorInfo { created_at, expires_at }
    Overview { items }
    PastStep { step }
    Phase { start }
    PlanDrift { checked_at }
    Refused { time }
    Run { created_at, start_by, finished_at }
    RunProgress { run, stages }
    Schedule { created_at, next_at }
    SecretInfo { updated_at }
    StageProgress { nodes }
    StepResult { started_at, finished_at }
    TokenInfo { created_at, expires_at }
}
