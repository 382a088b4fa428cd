//! Which steps could run in an image, for the timeline's advice.

use super::PlannedStep;
use crate::step::actions::Task;

impl PlannedStep {
    /// Whether it installs what any machine of its image would get, so that the image could have it already.
    pub fn could_be_baked(&self) -> bool {
        const INSTALLS: [&str; 9] = [
            " install",
            " upgrade",
            " pull",
            "git clone",
            "curl ",
            "wget ",
            "make",
            " build",
            "tar ",
        ];
        let Some(step) = self
            .template()
            .filter(|step| step.run_on.is_none() && step.capture.is_none())
        else {
            return false;
        };
        let is_general = self.reads.is_same_for_all_nodes && self.reads.stages.is_empty();
        !self.reads.is_secret
            && match &step.task {
                // These often depend on the OS, which the image decides.
                Task::Package(_) | Task::Repository(_) => {
                    self.reads.places.is_empty() && self.reads.outputs.is_empty()
                }
                Task::Download(_) | Task::Unpack(_) | Task::File(_) => is_general,
                Task::Run(_) | Task::Script(_) => {
                    let text = crate::wire::to_json(&step.task);
                    // What makes a machine a member of something must happen on each.
                    let is_of_one_machine = [
                        "kubeadm init",
                        "kubeadm join",
                        "helm ",
                        "kubectl ",
                        "keygen",
                        "k3s",
                        "rke2",
                    ]
                    .iter()
                    .any(|words| text.contains(words));
                    is_general
                        && !is_of_one_machine
                        && INSTALLS.iter().any(|words| text.contains(words))
                }
                _ => false,
            }
    }
}
