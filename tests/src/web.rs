//! Real nginx, serving a folder.

use std::process::Command;

use crate::helper::Helper;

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
        let nginx = Helper::start(|folder, port| {
            let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
                .map(|kind| format!("{kind}_temp_path {kind};"))
                .concat();
            let other = match host {
                "127.0.0.1" => String::new(),
                _ => format!("listen 127.0.0.1:{port};"),
            };
            let config = format!(
                "daemon off; master_process off; pid pid; events {{}} http {{ {temporary}
                 log_format calls '$request_method $request_uri $status $http_authorization';
                 access_log calls calls;
                 server {{ listen {host}:{port} {tls}; {other} root files; {settings} }} }}"
            );
            let mut nginx = Command::new("nginx");
            nginx.args(["-e", "stderr", "-p", &folder.path("")]);
            nginx.args(["-c", &folder.write("conf", config)]);
            nginx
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

    /// Each as `METHOD PATH STATUS AUTHORIZATION`.
    pub fn calls(&self) -> Vec<String> {
        let log = self.nginx.folder.read("calls");
        log.lines().map(str::to_owned).collect()
    }
}
