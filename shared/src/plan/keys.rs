//! Every key of the language but the actions' own. The checker and the JSON Schema both read these tables.

use crate::step::actions::Task;
use crate::step::syntax::Rule;
use crate::step::syntax::keys::{Key, LINE, NAME, PATH, Shape, Table, optional, required};

/// A table with the keys of a stage after its own.
macro_rules! with_stage_keys {
    ($target:ident, $($own:expr,)*) => {
        &[
            $($own,)*
            $target("target", LINE, "A selector for the nodes: all, a name, a glob, a|b, !a, KEY=VALUE, KEY!=VALUE or facts.NAME=VALUE. A comma means and."),
            $target("steps", Shape::Steps, "What each node does, in order."),
            optional("count", Shape::Count, "Waits until this many matching nodes are online. With 0, the stage may be empty."),
            optional("pick", Shape::Count, "Uses only this many of the nodes, and the same nodes on every run."),
            optional("require", Shape::Map(&REQUIRE), "What each node must have before any step runs."),
            optional("batch", Shape::Share, "How many nodes work at a time. Default: all."),
            optional("max_failures", Shape::Share, "The run halts when more nodes than this have failed. Default: 0."),
            optional("start_within", Shape::Duration, "How long to wait for nodes. Default: the run's, 24h."),
            optional("on_failure", Shape::Steps, "Steps that a node runs after its own steps have failed."),
            optional("settle", Shape::Duration, "Watches each node's health for this long after its steps. A node that becomes unhealthy counts as failed."),
            optional("on_leave", Shape::Steps, "Steps to run when a node of this stage is retired."),
        ]
    };
}

pub const PLAN: Table = Table {
    what: "a plan",
    keys: with_stage_keys![
        optional,
        optional(
            "name",
            LINE,
            "The plan's name. Picks, generated secrets and standing plans are stored under it."
        ),
        optional(
            "vars",
            Shape::Vars,
            "Values for templates. An empty variable must be set with --var."
        ),
        optional(
            "secrets",
            Shape::Named(&SECRET),
            "Secrets that are generated once, and kept."
        ),
        optional(
            "stages",
            Shape::Stages,
            "Stages, which run in order. In place of `target` and `steps`."
        ),
    ],
    one_of: &["steps", "stages"],
};

pub const STAGE: Table = Table {
    what: "a stage",
    keys: with_stage_keys![
        required,
        required(
            "name",
            LINE,
            "The stage's name in results and in stages.NAME."
        ),
        optional(
            "except",
            Shape::Names,
            "Leaves out the nodes of these earlier stages."
        ),
    ],
    one_of: &[],
};

pub const REQUIRE: Table = Table {
    what: "`require`",
    keys: &[
        optional("cpus", Shape::Count, "At least this many CPUs."),
        optional("memory", LINE, "At least this much memory, such as 4GiB."),
        optional(
            "disk",
            Shape::Either(&[LINE, Shape::Vars]),
            "Free space: a size for /, or a map of paths to sizes.",
        ),
        optional(
            "arch",
            Shape::Names,
            "The allowed architectures, such as x86_64.",
        ),
        optional(
            "os",
            Shape::Names,
            "The allowed operating systems, such as debian or `ubuntu 24.04`.",
        ),
    ],
    one_of: &[],
};

pub const STEP_FILE: Table = Table {
    what: "a step file",
    keys: &[
        optional(
            "params",
            Shape::Vars,
            "Values that `with` can set. An empty parameter is required.",
        ),
        required("steps", Shape::Steps, "The steps."),
    ],
    one_of: &[],
};

pub const SECRET: Table = Table {
    what: "a generated secret",
    keys: &[
        required("generate", Shape::Choice(ALPHABETS), "Its form."),
        optional(
            "length",
            Shape::Count,
            "The length: in characters if alphanumeric, otherwise in random bytes. Default: 32.",
        ),
    ],
    one_of: &[],
};

pub const CAPTURE: Table = Table {
    what: "`capture`",
    keys: &[
        required("name", LINE, "The value's name in outputs.NAME."),
        optional(
            "secret",
            Shape::Flag,
            "Masks the value in logs, and stores it encrypted.",
        ),
        optional("format", Shape::Choice(FORMATS), "Default: text."),
    ],
    one_of: &[],
};

pub const ON_UNREACHABLE: Table = Table {
    what: "`on_unreachable`",
    keys: &[
        required(
            "run",
            Shape::Command,
            "The command that rolls the step back.",
        ),
        optional(
            "after",
            Shape::Duration,
            "How long the node has to open a new connection to the server. Default: 60s.",
        ),
    ],
    one_of: &[],
};

/// The actions, then `include`, then the keys that go beside them.
pub const STEP: Table = Table {
    what: "a step",
    keys: &STEP_KEYS,
    one_of: &ACTION_NAMES,
};

const STEP_KEYS: [Key; Task::KEYS.len() + OWN_STEP_KEYS.len()] = {
    let mut keys = [OWN_STEP_KEYS[0]; _];
    let (actions, own) = keys.split_at_mut(Task::KEYS.len());
    actions.copy_from_slice(Task::KEYS);
    own.copy_from_slice(OWN_STEP_KEYS);
    keys
};

const ACTION_NAMES: [&str; Task::KEYS.len() + 1] = {
    let mut names = [""; _];
    let mut index = 0;
    while index < names.len() {
        names[index] = STEP_KEYS[index].name;
        index += 1;
    }
    names
};

const OWN_STEP_KEYS: &[Key] = &[
    optional("include", PATH, "A file of steps beside the plan."),
    optional(
        "with",
        Shape::Vars,
        "Values for the included file's params.",
    ),
    optional(
        "for_each",
        Shape::List,
        "Repeats the step for each `item` of a list.",
    ),
    optional(
        "capture",
        Shape::Either(&[LINE, Shape::Map(&CAPTURE)]),
        "Keeps stdout for later steps and stages.",
    ),
    optional(
        "name",
        LINE,
        "The step's name in results and in steps.NAME.",
    ),
    optional(
        "if",
        Shape::Text(Rule::Any),
        "A bare expression. The step is skipped when it is false.",
    ),
    optional(
        "env",
        Shape::Env,
        "Environment variables: the way for values to reach shell text.",
    ),
    optional("user", NAME, "The user that commands run as."),
    optional("cwd", PATH, "The working folder. Default: the user's home."),
    optional(
        "shell",
        LINE,
        "The shell for shell text. Default: bash, else sh.",
    ),
    optional(
        "login",
        Shape::Flag,
        "Gives commands what a login gets: /etc/environment, the locale, limits.conf and the profile.",
    ),
    optional(
        "changed_if",
        Shape::Text(Rule::Any),
        "A bare expression of stdout and exit_code. It decides whether the command has changed something.",
    ),
    optional("creates", PATH, "Skips the step if this path exists."),
    optional(
        "unless",
        Shape::Command,
        "Skips the step if this command succeeds.",
    ),
    optional(
        "timeout",
        Shape::Duration,
        "The longest that one attempt may take. Default: 1h.",
    ),
    optional(
        "idle_timeout",
        Shape::Duration,
        "Ends an attempt that prints nothing for this long.",
    ),
    optional(
        "retries",
        Shape::Count,
        "Further attempts after a failure or a timeout. Default: 0.",
    ),
    optional(
        "retry_delay",
        Shape::Duration,
        "The pause between attempts. Default: 5s.",
    ),
    optional(
        "read_only",
        Shape::Flag,
        "The command changes nothing: it reports unchanged, and is safe to repeat.",
    ),
    optional(
        "continue_on_error",
        Shape::Flag,
        "Continues with the next step if this one fails.",
    ),
    optional(
        "on_interrupt",
        Shape::Choice(ON_INTERRUPT),
        "What to do when the step is interrupted and its result is unknown.",
    ),
    optional(
        "run_on",
        LINE,
        "A selector. The step runs on one online node that matches, on behalf of the node that is being set up.",
    ),
    optional(
        "on_unreachable",
        Shape::Map(&ON_UNREACHABLE),
        "Rolls the step back if the node cannot reach the server after it.",
    ),
];

pub const ALPHABETS: &[&str] = &["alphanumeric", "hex", "base64"];
pub const FORMATS: &[&str] = &["text", "json"];
pub const ON_INTERRUPT: &[&str] = &["fail", "retry"];

/// The keys of an action's form as a map.
pub fn table_of(action: &str) -> Option<&'static Table> {
    Task::KEYS
        .iter()
        .find(|key| key.name == action)?
        .shape
        .table()
}
