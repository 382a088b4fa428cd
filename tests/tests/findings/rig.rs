//! A server and one node that has mounts of its own.

use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use dialhome_tests::why::Why;
use dialhome_tests::{Agent, Finished, Folder, Server, is_root, require};

/// Figures are of the whole machine, so a test that judges them runs alone.
static MACHINE: RwLock<()> = RwLock::new(());

pub fn beside_others() -> RwLockReadGuard<'static, ()> {
    MACHINE.read().unwrap_or_else(PoisonError::into_inner)
}

pub struct Rig {
    pub agent: Agent,
    pub server: Server,
    pub work: Folder,
}

impl Rig {
    pub fn shared(test: impl FnOnce(Self)) {
        let _turn = beside_others();
        Self::start().map(test);
    }

    pub fn alone(test: impl FnOnce(Self)) {
        let _turn = MACHINE.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(rig) = Self::start() {
            rig.apply("{ wait: { headroom: { cpu: 10%, io: 10% } }, timeout: 100s }")
                .ok();
            test(rig);
        }
    }

    fn start() -> Option<Self> {
        require("root", is_root()).then(|| {
            let server = Server::start();
            let agent = server
                .agent("n1")
                .under(&["unshare", "--mount"])
                .args(&["--metrics-interval", "1s"]);
            Self {
                agent: server.admit(agent),
                server,
                work: Folder::new(),
            }
        })
    }

    /// Runs in `work`.
    #[track_caller]
    pub fn shell(&self, text: &str) -> Finished {
        self.server
            .cli(&["run", "n1", "--cwd", &self.work.path(""), "--", text])
    }

    /// `WORK/` stands for the path of `work`.
    pub fn apply(&self, step: &str) -> Finished {
        let plan = format!("target: n1\nsteps:\n  - {step}").replace("WORK/", &self.work.path(""));
        self.server
            .cli(&["apply", &self.server.folder.write("plan.yaml", plan)])
    }

    pub fn last_run(&self) -> String {
        self.server.api().list("/v1/runs")[0]["id"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Of a step that must fail.
    #[track_caller]
    pub fn why(&self, step: &str) -> Why {
        self.apply(step).exits(1);
        self.server.why(&self.last_run())
    }
}
