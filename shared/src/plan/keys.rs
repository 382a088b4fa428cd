//! Every key of the language. The checker and the JSON Schema both read these tables.

use super::rules::Rule;

pub struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub required: bool,
    pub help: &'static str,
}

pub enum Shape {
    Text(Rule),
    Flag,
    Count,
    Duration,
    Choice(&'static [&'static str]),
    /// Shell text, or a list of arguments.
    Command,
    /// One name or a list of them.
    Names,
    Env,
    Vars,
    Steps,
    Stages,
    /// A number or a percentage.
    Share,
    /// A list, or a template that gives one.
    List,
    /// A map of these, by name.
    Named(&'static Table),
    /// `true`, or nothing.
    Bare,
    Map(&'static Table),
    Either(&'static [Shape]),
}

pub struct Table {
    /// How errors speak of the map.
    pub what: &'static str,
    pub keys: &'static [Key],
    /// Exactly one of these must be given.
    pub one_of: &'static [&'static str],
}

const fn optional(name: &'static str, shape: Shape, help: &'static str) -> Key {
    Key {
        name,
        shape,
        required: false,
        help,
    }
}

const fn required(name: &'static str, shape: Shape, help: &'static str) -> Key {
    Key {
        name,
        shape,
        required: true,
        help,
    }
}

const LINE: Shape = Shape::Text(Rule::Line);
const NAME: Shape = Shape::Text(Rule::Name);
const PATH: Shape = Shape::Text(Rule::Path);

/// A table with the keys of a stage after its own.
macro_rules! with_stage_keys {
    ($target:ident, $($own:expr,)*) => {
        &[
            $($own,)*
            $target("target", LINE, "The nodes: all, a name, a glob, KEY=VALUE or KEY!=VALUE. A comma means and."),
            $target("steps", Shape::Steps, "What each node does, in order."),
            optional("count", Shape::Count, "Waits until this many matching nodes are online. With 0, the stage may be empty."),
            optional("pick", Shape::Count, "Uses only this many, the same ones on every run."),
            optional("require", Shape::Map(&REQUIRE), "What each node must have before any step runs."),
            optional("batch", Shape::Share, "How many nodes work at a time. Default: all."),
            optional("max_failures", Shape::Share, "More failed nodes than this halt the run. Default: 0."),
            optional("start_within", Shape::Duration, "How long to wait for nodes. Default: the run's, 24h."),
            optional("on_failure", Shape::Steps, "What a node does after its steps have failed."),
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
            "The plan's name. Picks, generated secrets and standing plans go by it."
        ),
        optional(
            "vars",
            Shape::Vars,
            "Values for templates. One left empty must come from --var."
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
        optional("arch", Shape::Names, "One of these, such as x86_64."),
        optional(
            "os",
            Shape::Names,
            "One of these, such as debian or `ubuntu 24.04`.",
        ),
    ],
    one_of: &[],
};

pub const HEADROOM: Table = Table {
    what: "`headroom`",
    keys: &[
        optional("cpu", Shape::Share, "The most CPU pressure to accept."),
        optional(
            "memory",
            Shape::Share,
            "The most memory pressure to accept.",
        ),
        optional("io", Shape::Share, "The most I/O pressure to accept."),
    ],
    one_of: &[],
};

pub const STEP_FILE: Table = Table {
    what: "a step file",
    keys: &[
        optional(
            "params",
            Shape::Vars,
            "Values that `with` can set. One left empty must be set.",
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
            "Characters if alphanumeric, else random bytes. Default: 32.",
        ),
    ],
    one_of: &[],
};

pub const CAPTURE: Table = Table {
    what: "`capture`",
    keys: &[
        required("name", LINE, "The value's name in outputs.NAME."),
        optional("secret", Shape::Flag, "Keeps it out of logs, and seals it."),
        optional("format", Shape::Choice(FORMATS), "Default: text."),
    ],
    one_of: &[],
};

pub const FETCH: Table = Table {
    what: "`fetch`",
    keys: &[
        required("path", PATH, "The file on the node."),
        required(
            "to",
            PATH,
            "Where the operator gets it. It may use vars and node.name.",
        ),
    ],
    one_of: &[],
};

pub const STEP: Table = Table {
    what: "a step",
    keys: &[
        optional(
            "run",
            Shape::Command,
            "Shell text, which is never templated, or a list of arguments.",
        ),
        optional("script", PATH, "A script beside the plan, to send and run."),
        optional("file", Shape::Map(&FILE), "Writes a file atomically."),
        optional(
            "package",
            Shape::Either(&[Shape::Names, Shape::Map(&PACKAGE)]),
            "Installs or removes packages.",
        ),
        optional(
            "service",
            Shape::Either(&[Shape::Text(Rule::Service), Shape::Map(&SERVICE)]),
            "Manages a service. A name alone starts it.",
        ),
        optional("wait", Shape::Map(&WAIT), "Waits until something is ready."),
        optional(
            "reboot",
            Shape::Either(&[Shape::Bare, Shape::Map(&REBOOT)]),
            "Reboots the node, then goes on.",
        ),
        optional(
            "fetch",
            Shape::Map(&FETCH),
            "Brings a file back to the operator.",
        ),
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
            "Further attempts after a failure or a time-out. Default: 0.",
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
            "Goes on to the next step if this one fails.",
        ),
        optional(
            "on_interrupt",
            Shape::Choice(ON_INTERRUPT),
            "What to do when the step's fate is unknown.",
        ),
    ],
    one_of: &[
        "run", "script", "file", "package", "service", "wait", "reboot", "fetch", "include",
    ],
};

pub const ALPHABETS: &[&str] = &["alphanumeric", "hex", "base64"];
pub const FORMATS: &[&str] = &["text", "json"];
pub const ON_INTERRUPT: &[&str] = &["fail", "retry"];
pub const PACKAGE_STATES: &[&str] = &["present", "absent"];
pub const SERVICE_STATES: &[&str] = &["started", "stopped", "restarted", "reloaded"];

pub const FILE: Table = Table {
    what: "`file`",
    keys: &[
        required("path", PATH, "Where to write, on the node."),
        optional("content", Shape::Text(Rule::Any), "The text to write."),
        optional(
            "source",
            PATH,
            "A file or a folder beside the plan, sent byte for byte.",
        ),
        optional(
            "template",
            PATH,
            "A file beside the plan, rendered for each node.",
        ),
        optional(
            "mode",
            Shape::Text(Rule::Mode),
            "Octal permissions. Default: the file's own, or 0644.",
        ),
        optional("owner", NAME, "A user's name or number."),
        optional("group", NAME, "A group's name or number."),
    ],
    one_of: &["content", "source", "template"],
};

pub const PACKAGE: Table = Table {
    what: "`package`",
    keys: &[
        required("name", Shape::Names, "A package, or a list of them."),
        optional("state", Shape::Choice(PACKAGE_STATES), "Default: present."),
    ],
    one_of: &[],
};

pub const SERVICE: Table = Table {
    what: "`service`",
    keys: &[
        required("name", Shape::Text(Rule::Service), "The service."),
        optional(
            "state",
            Shape::Choice(SERVICE_STATES),
            "Default: started, unless `enabled` is given.",
        ),
        optional("enabled", Shape::Flag, "Whether it starts at boot."),
        optional(
            "restart_on",
            Shape::Names,
            "Restarts it if one of these earlier steps changed something.",
        ),
        optional(
            "reload_on",
            Shape::Names,
            "Reloads it if one of these earlier steps changed something.",
        ),
    ],
    one_of: &[],
};

pub const WAIT: Table = Table {
    what: "`wait`",
    keys: &[
        optional(
            "tcp",
            Shape::Text(Rule::Tcp),
            "HOST:PORT that must accept a connection.",
        ),
        optional(
            "http",
            Shape::Text(Rule::Http),
            "An http:// URL that must answer with success.",
        ),
        optional("path", PATH, "A path that must exist."),
        optional("command", Shape::Command, "A command that must succeed."),
        optional(
            "cloud_init",
            Shape::Bare,
            "cloud-init must finish. The step fails if cloud-init does.",
        ),
        optional(
            "headroom",
            Shape::Either(&[Shape::Bare, Shape::Map(&HEADROOM)]),
            "Pressure must fall.",
        ),
    ],
    one_of: &["tcp", "http", "path", "command", "cloud_init", "headroom"],
};

pub const REBOOT: Table = Table {
    what: "`reboot`",
    keys: &[optional(
        "command",
        Shape::Command,
        "The command that reboots, in place of the usual one.",
    )],
    one_of: &[],
};
