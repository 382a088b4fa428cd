//! The findings that need a machine of their own.

use dialhome_tests::why::Why;

use crate::rig::Rig;

fn why(rig: &Rig, step: &str) -> Why {
    let run = rig
        .server
        .submit(&format!("target: vm\nsteps:\n  - {step}"), &[]);
    rig.finish(&run);
    rig.server.why(&run)
}

pub fn a_step_that_waits_for_memory_is_explained(rig: &mut Rig) {
    why(rig, "{ run: sleep 60, timeout: 2s }").lacks("memory_starved");
    why(rig, "run: kill -9 $$").lacks("oom_killed");
    let hungry = "mkdir /sys/fs/cgroup/tight; echo 8M >/sys/fs/cgroup/tight/memory.high; echo $$ >/sys/fs/cgroup/tight/cgroup.procs; \
                  exec dd if=/dev/zero of=/dev/null bs=100M";
    why(rig, &format!("{{ run: '{hungry}', timeout: 8s }}"))
        .has("memory_starved", "tasks waited for memory");
}

pub fn a_service_that_fails_is_explained_with_its_log(rig: &mut Rig) {
    let unit = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo PORT IS TAKEN | tr A-Z a-z; sleep 1; exit 3'";
    rig.shell(&format!(
        "cat >/etc/systemd/system/ill.service <<'END'\n{unit}\nEND"
    ))
    .ok();
    why(rig, "service: ill")
        .has("service_failed", "status=3")
        .has("service_failed", "port is taken");
    why(rig, "run: systemctl status ill").lacks("service_failed");
    rig.shell("systemctl reset-failed").ok();
}
