//! A temporary folder, removed when it is dropped.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

pub struct Folder(tempfile::TempDir);

impl Default for Folder {
    fn default() -> Self {
        Self::new()
    }
}

impl Folder {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new()
            .prefix("dialhome-test-")
            .tempdir()
            .unwrap();
        // Some steps run as another user.
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        Self(folder)
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    /// Like `join`, as text for an argument or a plan.
    pub fn path(&self, name: &str) -> String {
        self.join(name).to_str().unwrap().to_owned()
    }

    /// Writes a file, with any folders above it, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::create_dir_all(self.join(name).parent().unwrap()).unwrap();
        fs::write(self.join(name), content).unwrap();
        self.path(name)
    }

    pub fn write_executable(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        // A copy made by another process: a file that this one held open for writing while another
        // test forked could not be executed.
        let draft = self.write(&format!("{name}.draft"), content);
        assert!(
            Command::new("install")
                .arg(&draft)
                .arg(self.join(name))
                .status()
                .unwrap()
                .success()
        );
        fs::remove_file(draft).unwrap();
        self.path(name)
    }

    /// A file's text; empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.join(name)).unwrap_or_default()).into_owned()
    }

    pub fn has(&self, name: &str) -> bool {
        self.join(name).exists()
    }

    /// A file's permission bits.
    pub fn mode(&self, name: &str) -> u32 {
        fs::metadata(self.join(name)).unwrap().permissions().mode() & 0o7777
    }

    /// The files below it that hold `text`, as it is, in hexadecimal or in base64.
    pub fn files_holding(&self, text: &str) -> Vec<String> {
        let mut grep = Command::new("grep");
        grep.args(["-rlF", "-D", "skip", "-e", text, "-e", &hex::encode(text)]);
        // What base64 makes of a text depends on where in a group of three bytes that starts.
        for skip in 0..3 {
            let whole_groups = &text.as_bytes()[skip..][..(text.len() - skip) / 3 * 3];
            grep.args(["-e", &BASE64_STANDARD.encode(whole_groups)]);
        }
        let found = grep.arg(self.root()).output().unwrap().stdout;
        String::from_utf8_lossy(&found)
            .lines()
            .map(str::to_owned)
            .collect()
    }
}
