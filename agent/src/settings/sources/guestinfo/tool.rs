//! Asks the host through VMware's own programs, with bounds on their time and output.

use std::io::ErrorKind;

use dialhome_shared::{config, text};

use super::{Answer, Failure, NO_VALUE};
use crate::os::bounded_command::run;

#[derive(Clone, Copy)]
pub enum Tool {
    Rpctool,
    Vmtoolsd,
}

impl Tool {
    pub fn ask(self, request: &str) -> Answer {
        let (program, arguments): (_, &[&str]) = match self {
            Self::Rpctool => ("vmware-rpctool", &[request]),
            Self::Vmtoolsd => ("vmtoolsd", &["--cmd", request]),
        };
        let output = run(program, arguments).map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::PermissionDenied => Failure::NoChannel,
            _ => Failure::Broken(format!("{program}: {error}")),
        })?;
        let failure = String::from_utf8_lossy(&output.stderr);
        match (self, output.status.code(), failure.trim()) {
            (_, Some(0), _) => Ok(Some(output.stdout.trim_ascii_end().to_vec())),
            (_, Some(1), failure) if failure.contains(NO_VALUE) => Ok(None),
            (Self::Rpctool, Some(255), _) | (Self::Vmtoolsd, Some(1), "") => {
                Err(Failure::NotVmware)
            }
            (_, _, failure) => {
                let failure = config::without_secrets(&text::shorten(failure, 200));
                Err(Failure::Broken(format!(
                    "{program} failed ({}): {failure}",
                    output.status
                )))
            }
        }
    }
}
