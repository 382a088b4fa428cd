//! Real nginx, serving a folder.

use std::process::Command;

use dialhome_shared::id::Sha256;

use crate::cli::run;
use crate::folder::Folder;
use crate::helper::Helper;

/// `http` is given the port, and gives the settings of that block.
pub fn nginx(http: impl Fn(u16) -> String) -> Helper {
    Helper::start(|folder, port| {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}} http {{ {temporary} {} }}",
            http(port)
        );
        let mut nginx = Command::new("nginx");
        nginx.args(["-e", "stderr", "-p", &folder.path("")]);
        nginx.args(["-c", &folder.write("conf", config)]);
        nginx
    })
}

pub struct Web {
    nginx: Helper,
    /// With no slash at its end.
    pub url: String,
}

impl Web {
    pub fn start() -> Self {
        Self::with("127.0.0.1", None, "")
    }

    /// `certificate` is a file with its key, for HTTPS. `settings` go into the `server` block.
    pub fn with(host: &str, certificate: Option<&str>, settings: &str) -> Self {
        let (scheme, tls) = match certificate {
            Some(file) => (
                "https",
                format!("ssl; ssl_certificate {file}; ssl_certificate_key {file}"),
            ),
            None => ("http", String::new()),
        };
        let nginx = nginx(|port| {
            let other = match host {
                "127.0.0.1" => String::new(),
                _ => format!("listen 127.0.0.1:{port};"),
            };
            format!(
                "log_format calls '$request_method $request_uri $status $http_authorization';
                 access_log calls calls;
                 server {{ listen {host}:{port} {tls}; {other} root files; {settings} }}"
            )
        });
        let url = format!("{scheme}://{host}:{}", nginx.port);
        Self { nginx, url }
    }

    pub fn port(&self) -> u16 {
        self.nginx.port
    }

    /// The path on this machine of what is served under `name`.
    pub fn path(&self, name: &str) -> String {
        self.nginx.folder.path(&format!("files/{name}"))
    }

    /// Gives its URL.
    pub fn serve(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        self.nginx.folder.write(&format!("files/{name}"), content);
        format!("{}/{name}", self.url)
    }

    /// Serves a tar.gz that holds one program, which prints `works`. Gives its SHA-256.
    pub fn serve_tool(&self, name: &str, program: &str) -> String {
        let packed = Folder::new();
        packed.write_executable(program, "#!/bin/sh\necho works\n");
        let top = program.split('/').next().unwrap();
        let archive = run(Command::new("tar").args(["-cz", "-C", &packed.path(""), top])).ok();
        self.serve(name, &archive.stdout);
        Sha256::of(&archive.stdout).to_string()
    }

    /// Each as `METHOD PATH STATUS AUTHORIZATION`.
    pub fn calls(&self) -> Vec<String> {
        let log = self.nginx.folder.read("calls");
        log.lines().map(str::to_owned).collect()
    }
}
