//! Builds a step's commands: their user, folder, environment and shell.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use dialhome_shared::collect::Insert;
use dialhome_shared::step::{self, Verdict};
use nix::unistd::{Gid, geteuid};

use super::attempt_spec::AttemptSpec;
use super::executor::Executor;
use super::login::Login;
use super::users::{self, QueryRunner, User};
use super::verdict::failed;
use crate::os::process_tree;
use crate::os::syscalls::{self, Limit, UserIds};

const STANDARD_PATH: [&str; 6] = [
    "/usr/local/sbin",
    "/usr/local/bin",
    "/usr/sbin",
    "/usr/bin",
    "/sbin",
    "/bin",
];
/// All that a step inherits of the agent's environment, in either case.
const INHERITED: [&str; 7] = [
    "lang",
    "tz",
    "tmpdir",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
];

pub struct Launcher {
    pub user: User,
    pub cwd: PathBuf,
    /// Set when the step's user is not the agent's.
    groups: Option<Vec<Gid>>,
    env: BTreeMap<OsString, OsString>,
    shell: Option<String>,
    /// Found before the step's `env` applies, so that setting `PATH` cannot lose it.
    default_shell: String,
    login: Option<Login>,
}

impl Launcher {
    pub fn new(attempt: &AttemptSpec, executor: &mut Executor) -> Result<Self, Verdict> {
        let own = vec![
            ("DIALHOME_NODE", attempt.node.clone().into()),
            ("DIALHOME_ATTEMPT", attempt.ordinal.to_string().into()),
            // A step has nobody to answer a question.
            ("DEBIAN_FRONTEND", "noninteractive".into()),
            (
                process_tree::STEP_VARIABLE,
                attempt.folder().display().to_string().into(),
            ),
        ];
        Self::with(&attempt.step.process, own, executor)
    }

    /// `own` are dialhome's own variables.
    pub fn with(
        process: &step::Process,
        own: Vec<(&str, OsString)>,
        query_runner: &mut dyn QueryRunner,
    ) -> Result<Self, Verdict> {
        let mut user = users::user(
            query_runner,
            process.user.as_ref().unwrap_or(&geteuid().to_string()),
        )?;
        let groups = if user.uid == geteuid() {
            user.home = std::env::var_os("HOME")
                .filter(|home| !home.is_empty())
                .map_or(user.home, PathBuf::from);
            None
        } else if geteuid().is_root() {
            Some(users::groups_of(query_runner, &user)?)
        } else {
            return Err(failed(format!(
                "cannot run as `{}`: the agent is not root",
                user.name
            )));
        };
        let home = if user.home.is_dir() {
            user.home.clone()
        } else {
            "/".into()
        };
        let cwd = process
            .cwd
            .as_ref()
            .map_or(home.clone(), |cwd| home.join(cwd));

        let mut path: Vec<PathBuf> = std::env::var_os("PATH")
            .iter()
            .flat_map(std::env::split_paths)
            .collect();
        path.retain(|folder| folder.is_absolute());
        for folder in STANDARD_PATH.map(PathBuf::from) {
            if !path.contains(&folder) {
                path.push(folder);
            }
        }
        let bash = path
            .iter()
            .map(|folder| folder.join("bash"))
            .find(|bash| is_program(bash));
        let default_shell = bash.map_or("/bin/sh".to_owned(), |bash| {
            bash.to_string_lossy().into_owned()
        });
        let mut env: BTreeMap<OsString, OsString> = std::env::vars_os()
            .filter(|(name, _)| {
                INHERITED
                    .iter()
                    .any(|inherited| name.eq_ignore_ascii_case(inherited))
            })
            .inserted();
        let standard: [(&str, OsString); 4] = [
            ("PATH", std::env::join_paths(path).unwrap_or_default()),
            ("HOME", user.home.clone().into()),
            ("USER", user.name.clone().into()),
            ("LOGNAME", user.name.clone().into()),
        ];
        env.extend(
            standard
                .into_iter()
                .chain(own)
                .map(|(name, value)| (name.into(), value)),
        );
        env.extend(
            process
                .env
                .iter()
                .map(|(name, value)| (name.into(), value.into())),
        );
        let mut launcher = Self {
            user,
            cwd,
            groups,
            env,
            shell: process.shell.clone(),
            default_shell,
            login: None,
        };
        if process.login {
            let shells = [launcher.login_shell(), launcher.default_shell.clone()];
            launcher.login = Some(Login::read(
                query_runner,
                &launcher.user,
                shells,
                &process.env,
            )?);
        }
        Ok(launcher)
    }

    /// The user's own, unless that is there to keep the user from logging in.
    pub fn login_shell(&self) -> String {
        let own = &self.user.shell;
        let is_usable =
            is_program(Path::new(own)) && !own.ends_with("/nologin") && !own.ends_with("/false");
        if is_usable { own } else { &self.default_shell }.clone()
    }

    /// Each as `NAME=VALUE`.
    pub fn variables(&self) -> Vec<String> {
        let one = |(name, value): (&OsString, &OsString)| {
            format!("{}={}", name.display(), value.display())
        };
        self.env.iter().map(one).collect()
    }

    pub fn is_another_user(&self) -> bool {
        self.groups.is_some()
    }

    /// The choice whose program comes first on the step's `PATH`.
    pub fn first_of<'a, T>(&self, choices: &'a [T], program: impl Fn(&T) -> &str) -> Option<&'a T> {
        let mut folders = self
            .env
            .get(OsStr::new("PATH"))
            .into_iter()
            .flat_map(std::env::split_paths);
        folders.find_map(|folder| {
            choices
                .iter()
                .find(|choice| is_program(&folder.join(program(choice))))
        })
    }

    /// The shell and its options, to be followed by `-c TEXT` or a file.
    pub fn shell(&self) -> Vec<String> {
        let chosen = self.shell.as_deref().unwrap_or(&self.default_shell);
        let mut words: Vec<String> = chosen.split_whitespace().map(str::to_owned).collect();
        let strict: &[&str] = match words.as_slice() {
            [only] => match only.rsplit('/').next() {
                Some("bash" | "zsh" | "ksh") => &["-e", "-o", "pipefail"],
                Some("sh" | "dash" | "ash") => &["-e"],
                _ => &[],
            },
            _ => &[],
        };
        words.extend(strict.iter().map(|option| (*option).to_owned()));
        words
    }

    pub fn words(&self, command: &step::Command) -> Vec<String> {
        match command {
            step::Command::Argv(words) => words.clone(),
            step::Command::Shell(text) => {
                [self.shell(), vec!["-c".to_owned(), text.clone()]].concat()
            }
        }
    }

    pub fn command(&self, command: &step::Command) -> Result<Command, Verdict> {
        self.authors(&self.words(command))
    }

    /// One that the plan's author wrote, and that `login` is for.
    pub fn authors(&self, words: &[String]) -> Result<Command, Verdict> {
        let Some(login) = &self.login else {
            return self.argv(words);
        };
        let mut command = self.with_limits(&login.words(&self.cwd, words), login.limits.clone())?;
        command.envs(login.env.iter().cloned()).process_group(0);
        Ok(command)
    }

    pub fn argv(&self, words: &[impl AsRef<OsStr>]) -> Result<Command, Verdict> {
        let mut command = self.ungrouped(words)?;
        // Its own group, so that `kill 0` in a step spares the supervisor.
        command.process_group(0);
        Ok(command)
    }

    pub fn ungrouped(&self, words: &[impl AsRef<OsStr>]) -> Result<Command, Verdict> {
        self.with_limits(words, Vec::new())
    }

    fn with_limits(
        &self,
        words: &[impl AsRef<OsStr>],
        limits: Vec<Limit>,
    ) -> Result<Command, Verdict> {
        let (program, arguments) = words
            .split_first()
            .ok_or_else(|| failed("the command is empty"))?;
        if !self.cwd.is_dir() {
            return Err(failed(format!(
                "`cwd` {} is not a folder on this node",
                self.cwd.display()
            )));
        }
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env_clear()
            .envs(&self.env)
            .current_dir(&self.cwd)
            .stdin(Stdio::null());
        let ids = self.groups.clone().map(|groups| UserIds {
            uid: self.user.uid,
            gid: self.user.gid,
            groups,
        });
        // Before the user changes, since only root can raise a limit.
        syscalls::limit_in_child(&mut command, limits);
        syscalls::reset_in_child(&mut command, ids);
        Ok(command)
    }
}

fn is_program(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
