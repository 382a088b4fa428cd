//! Compares the design of the work, the ledger that its steps wrote, and what dialhome reports.

use std::collections::BTreeMap;

use super::work::{Ending, Job, node_name};

/// What dialhome reports of one node, by job and step.
pub type Reports = BTreeMap<(usize, usize), Ending>;

#[derive(Debug, Default)]
pub struct Violations {
    /// Steps that the ledger shows to have run.
    pub steps: u64,
    pub lost: Vec<String>,
    pub run_twice: Vec<String>,
    pub misreported: Vec<String>,
}

/// One line of a ledger. The order of the fields is the order in which plans must write them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    job: usize,
    step: usize,
    attempt: u32,
    is_end: bool,
}

impl Entry {
    fn parse(line: &str) -> Option<Self> {
        let [job, step, attempt, edge @ ("begin" | "end")] =
            line.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(Self {
            job: job.parse().ok()?,
            step: step.parse().ok()?,
            attempt: attempt.parse().ok()?,
            is_end: edge == "end",
        })
    }
}

impl Violations {
    pub fn is_clean(&self) -> bool {
        self.lost.is_empty() && self.run_twice.is_empty() && self.misreported.is_empty()
    }

    /// `jobs` holds each job at the place of its number.
    pub fn audit(&mut self, jobs: &[Job], node: usize, ledger: &str, reports: &Reports) {
        let name = node_name(node);
        let mut written = self.read_ledger(jobs, &name, ledger);
        for job in jobs.iter().filter(|job| job.nodes.contains(&node)) {
            for (step, designed) in job.endings(node).iter().enumerate() {
                let key = (job.number, step);
                let place = format!("{name}, job {}, step {}", job.number, step + 1);
                self.judge(
                    &place,
                    designed,
                    &written.remove(&key).unwrap_or_default(),
                    reports.get(&key),
                );
            }
        }
        for (job, step) in written.keys() {
            self.misreported.push(format!(
                "{name} ran step {} of job {job}, which was not for it",
                step + 1
            ));
        }
    }

    fn read_ledger(
        &mut self,
        jobs: &[Job],
        name: &str,
        text: &str,
    ) -> BTreeMap<(usize, usize), Vec<Entry>> {
        let mut written = BTreeMap::<_, Vec<_>>::new();
        let mut last_of_a_plan = None;
        for line in text.lines() {
            let Some(entry) = Entry::parse(line) else {
                self.misreported
                    .push(format!("{name} has a stray line in its ledger: {line}"));
                continue;
            };
            written
                .entry((entry.job, entry.step))
                .or_default()
                .push(entry);
            let place = Some((entry.job, entry.step));
            if jobs.get(entry.job).is_some_and(|job| job.is_plan) {
                if place < last_of_a_plan {
                    self.misreported
                        .push(format!("{name} wrote `{line}` out of order"));
                }
                last_of_a_plan = place;
            }
        }
        written
    }

    fn judge(
        &mut self,
        place: &str,
        designed: &Ending,
        written: &[Entry],
        reported: Option<&Ending>,
    ) {
        let written: Vec<_> = written
            .iter()
            .map(|entry| (entry.attempt, entry.is_end))
            .collect();
        let due: Vec<_> = (1..=designed.attempts)
            .flat_map(|n| [(n, false), (n, true)])
            .collect();
        let begun = written.iter().filter(|(_, is_end)| !is_end).count();
        self.steps += u64::from(begun > 0);
        if begun > designed.attempts as usize && designed.attempts > 0 {
            return self.run_twice.push(format!(
                "{place} began {begun} times, not {}",
                designed.attempts
            ));
        }
        if written.len() < due.len() {
            return self.lost.push(format!(
                "{place} did not run to its end: {}",
                describe(reported)
            ));
        }
        match reported {
            _ if written != due => self
                .misreported
                .push(format!("{place} wrote {written:?}, not {due:?}")),
            Some(ending) if ending == designed => {}
            Some(ending) if ending.status.is_final() => self.misreported.push(format!(
                "{place} is reported as {}, but was {}",
                describe(reported),
                describe(Some(designed))
            )),
            _ => self
                .lost
                .push(format!("{place} has no result: {}", describe(reported))),
        }
    }
}

fn describe(ending: Option<&Ending>) -> String {
    let Some(Ending {
        status,
        exit_code,
        attempts,
        stdout,
        stderr,
    }) = ending
    else {
        return "unknown to the server".to_owned();
    };
    let out = stdout.len();
    let err = stderr.len();
    format!(
        "{status} (exit code {exit_code:?}, {attempts} attempts, {out} + {err} bytes of output)"
    )
}

#[cfg(test)]
mod tests {
    use dialhome_shared::step::Status;

    use super::super::work::Step;
    use super::*;

    const RETRIED: &str = "0 0 1 begin\n0 0 1 end\n0 0 2 begin\n0 0 2 end\n";
    const FAILED: &str = "0 1 1 begin\n0 1 1 end\n";

    /// Lost, run twice and misreported, in a plan whose steps are retried, fail and are skipped.
    fn count(ledger: &[&str], change: impl Fn(&mut Reports)) -> [usize; 3] {
        let failing = Step {
            failures: 1,
            code: 7,
            lines: 2,
            ..Step::default()
        };
        let steps = vec![
            Step {
                retries: 1,
                ..failing.clone()
            },
            failing,
            Step::default(),
        ];
        let job = Job {
            number: 0,
            is_plan: true,
            target: node_name(0),
            nodes: 0..1,
            steps,
        };
        let mut reports = job
            .endings(0)
            .into_iter()
            .enumerate()
            .map(|(n, end)| ((0, n), end))
            .collect();
        change(&mut reports);
        let mut violations = Violations::default();
        violations.audit(&[job], 0, &ledger.concat(), &reports);
        let counts = [
            violations.lost.len(),
            violations.run_twice.len(),
            violations.misreported.len(),
        ];
        assert_eq!(violations.is_clean(), counts == [0; 3]);
        counts
    }

    fn count_with_report(change: fn(&mut Ending)) -> [usize; 3] {
        count(&[RETRIED, FAILED], |reports| {
            change(reports.get_mut(&(0, 1)).unwrap())
        })
    }

    #[test]
    fn a_true_account_is_clean() {
        assert_eq!(count(&[RETRIED, FAILED], |_| {}), [0, 0, 0]);
    }

    #[test]
    fn a_step_that_did_not_run_or_has_no_result_is_lost() {
        assert_eq!(count(&[RETRIED], |_| {}), [1, 0, 0]);
        assert_eq!(count(&[RETRIED, "0 1 1 begin\n"], |_| {}), [1, 0, 0]);
        assert_eq!(
            count(&[RETRIED, FAILED], |reports| drop(reports.remove(&(0, 0)))),
            [1, 0, 0]
        );
        assert_eq!(
            count_with_report(|ending| ending.status = Status::Running),
            [1, 0, 0]
        );
    }

    #[test]
    fn a_repeat_or_an_extra_attempt_is_run_twice() {
        assert_eq!(count(&[RETRIED, FAILED, FAILED], |_| {}), [0, 1, 0]);
        assert_eq!(
            count(&[RETRIED, "0 0 3 begin\n", FAILED], |_| {}),
            [0, 1, 0]
        );
    }

    #[test]
    fn any_false_detail_is_misreported() {
        let lies: [fn(&mut Ending); 6] = [
            |ending| ending.status = Status::Interrupted,
            |ending| ending.exit_code = Some(8),
            |ending| ending.attempts = 2,
            |ending| ending.stdout.swap(0, 1),
            |ending| ending.stdout.truncate(3),
            |ending| ending.stderr.clear(),
        ];
        for lie in lies {
            assert_eq!(count_with_report(lie), [0, 0, 1]);
        }
    }

    #[test]
    fn a_step_out_of_its_turn_is_misreported() {
        assert_eq!(count(&[FAILED, RETRIED], |_| {}), [0, 0, 1]);
        assert_eq!(
            count(&[RETRIED, FAILED, "0 2 1 begin\n0 2 1 end\n"], |_| {}),
            [0, 0, 1]
        );
        assert_eq!(
            count(&[RETRIED, FAILED, "9 0 1 begin\n"], |_| {}),
            [0, 0, 1]
        );
    }
}
