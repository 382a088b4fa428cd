//! `dialhome schedule`, and the flags with which `apply` and `drift` make one.

use dialhome_shared::api::{NewPlan, NewSchedule, Schedule, ScheduleKind};
use dialhome_shared::step::Status;
use dialhome_shared::text::harmless;
use dialhome_shared::units::Span;
use http::Method;

use crate::client::{Client, escape, query};
use crate::failure::Result;
use crate::json::{self, Format};
use crate::{output, table};

// The flags that make a schedule.
#[derive(clap::Args)]
pub struct When {
    /// Schedule it to run now and then repeat at this interval; replaces the plan's schedule of the same kind
    #[arg(long, value_name = "DURATION", group = "timing")]
    every: Option<Span>,
    /// Schedule it with a cron pattern, such as "0 3 * * 0": minute, hour, day, month and weekday
    #[arg(long, value_name = "PATTERN", group = "timing")]
    cron: Option<String>,
    /// The time zone of --cron, such as Europe/Berlin [default: UTC]
    #[arg(long, requires = "cron", conflicts_with = "every")]
    zone: Option<String>,
}

impl When {
    pub fn is_given(&self) -> bool {
        self.every.is_some() || self.cron.is_some()
    }

    fn send(
        self,
        client: &mut Client,
        plan: NewPlan,
        start_within: Option<Span>,
    ) -> Result<Schedule> {
        let Self { every, cron, zone } = self;
        let request = NewSchedule {
            plan,
            every,
            cron,
            zone,
            start_within,
        };
        let schedule: Schedule = client.send(Method::POST, "/v1/schedules", &request)?;
        schedule
            .warnings
            .iter()
            .for_each(|warning| output::warn(warning));
        Ok(schedule)
    }

    pub fn create(
        self,
        client: &mut Client,
        plan: NewPlan,
        start_within: Option<Span>,
        format: &Format,
    ) -> Result {
        let schedule = self.send(client, plan, start_within)?;
        if format.json {
            return json::print(&schedule);
        }
        let first = match schedule.next_at.filter(|_| schedule.cron.is_some()) {
            Some(time) => format!("at {time}"),
            None => "now".to_owned(),
        };
        output::note(harmless(&format!(
            "Scheduled: {} {} {}, first {first}. `dialhome schedule list` shows its last run",
            schedule.kind.as_str(),
            schedule.name,
            timing(&schedule)
        )));
        Ok(())
    }
}

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List schedules; to create one, give --every or --cron to `apply` or `drift`
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Remove a plan's schedules; a run that has already started continues
    Remove {
        /// The plan's name
        #[arg(value_parser = super::word)]
        name: String,
        /// Only the schedule of this kind
        #[arg(long)]
        kind: Option<ScheduleKind>,
        #[command(flatten)]
        format: Format,
    },
}

impl Verb {
    pub fn execute(self, client: &mut Client) -> Result {
        match self {
            Self::List { format } => list(&client.list("/v1/schedules")?, &format),
            Self::Remove { name, kind, format } => {
                let kind = kind.map(|kind| kind.as_str().to_owned());
                let removed: Vec<Schedule> = client.delete(&query(
                    &format!("/v1/schedules/{}", escape(&name)),
                    [("kind", kind)],
                ))?;
                if format.json {
                    return json::print(&removed);
                }
                for Schedule { name, kind, .. } in &removed {
                    output::note(harmless(&format!(
                        "Removed the scheduled {} of {name}",
                        kind.as_str()
                    )));
                }
                Ok(())
            }
        }
    }
}

fn timing(schedule: &Schedule) -> String {
    match (schedule.every, &schedule.cron, &schedule.zone) {
        (Some(every), ..) => format!("every {every}"),
        (_, cron, zone) => format!(
            "at \"{}\" {}",
            cron.as_deref().unwrap_or_default(),
            zone.as_deref().unwrap_or_default()
        ),
    }
}

fn list(schedules: &[Schedule], format: &Format) -> Result {
    if format.json {
        return json::print(&schedules);
    }
    let rows = schedules.iter().map(|schedule| {
        [
            schedule.name.clone(),
            schedule.kind.as_str().to_owned(),
            timing(schedule),
            schedule.status.clone(),
            table::optional(
                schedule
                    .next_at
                    .map(|time| format!("in {}", time.since(table::now()).rounded())),
            ),
            table::optional(schedule.last_run.as_ref()),
            match schedule.last_status {
                Some(Status::Succeeded) if schedule.last_differs => "differs".to_owned(),
                Some(Status::Succeeded) if schedule.last_could_not_tell => {
                    "could not tell".to_owned()
                }
                status => table::optional(status),
            },
            schedule.operator.clone(),
        ]
    });
    output::print(table::render(
        [
            "NAME", "KIND", "WHEN", "STATUS", "NEXT", "LAST RUN", "RESULT", "BY",
        ],
        rows,
    ))?;
    for Schedule {
        name,
        kind,
        message,
        ..
    } in schedules
        .iter()
        .filter(|schedule| !schedule.message.is_empty())
    {
        output::note(harmless(&format!(
            "warning: {name} ({}): {message}",
            kind.as_str()
        )));
    }
    if schedules.is_empty() {
        output::note("There are no schedules; `dialhome drift PLAN --every 30m` makes one");
    }
    Ok(())
}
