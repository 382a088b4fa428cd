//! What can be wrong with a step, each with its code and its words. The agent holds only the names.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

macro_rules! problems {
    ($($code:literal { $($name:ident: $summary:literal, $advice:literal;)* })*) => {
        /// It travels by its name, so a name never changes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Problem {
            $($($name,)*)*
            /// From a newer agent.
            Unknown,
        }

        impl Problem {
            pub const ALL: &[Self] = &[$($(Self::$name,)*)*];
            const NAMES: &str = concat!($($(stringify!($name), " ",)*)*);

            pub fn code(self) -> &'static str {
                match self {
                    $($(Self::$name)|* => $code,)*
                    Self::Unknown => "",
                }
            }

            /// The subject takes the place of the words in braces.
            fn words(self) -> (&'static str, &'static str) {
                match self {
                    $($(Self::$name => ($summary, $advice),)*)*
                    Self::Unknown => ("", ""),
                }
            }
        }
    };
}

impl Problem {
    pub fn summary(self, subject: &str) -> String {
        let text = self.words().0;
        let parts = text
            .split_once('{')
            .and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
        match parts {
            Some((before, (unnamed, after))) if subject.is_empty() => {
                [before, unnamed, after].concat()
            }
            Some((before, (_, after))) => [before, subject, after].concat(),
            None => text.to_owned(),
        }
    }

    pub fn advice(self) -> &'static str {
        self.words().1
    }

    pub fn name(self) -> &'static str {
        Self::NAMES.split(' ').nth(self as usize).unwrap_or("")
    }
}

impl Serialize for Problem {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Problem {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let place = Self::NAMES.split(' ').position(|known| known == name);
        let found = place.and_then(|place| Self::ALL.get(place));
        Ok(found.copied().unwrap_or(Self::Unknown))
    }
}

problems! {
    "dns_failed" {
        NameUnknown: "The name {of a host} does not resolve", "Check its spelling; if it is an internal name, give the node the name server that knows it, or a line in /etc/hosts";
        NoNameServer: "No name server answers, so {the host's name} does not resolve", "Give the node a working name server in /etc/resolv.conf or its network settings, and check that port 53 is open to it";
        ResolverBroken: "The node's resolver settings keep {a name} from resolving", "Fix the file that the evidence names";
    }
    "network_unreachable" {
        NoRoute: "The node has no route to {the host}", "Check the address, the node's routes and any firewall in between; an isolated network needs a proxy or a mirror";
        HostUnreachable: "Traffic to {the host} is blocked, or the host is down", "Check the address and that the host is up, and look for a firewall that rejects the port";
    }
    "connection_refused" {
        Refused: "Nothing accepts connections at {the address}", "Check the port, and that the service runs and listens on that address; if it is still starting, put `wait: { tcp: HOST:PORT }` first";
        SocketDead: "Nothing listens on {the service's socket}", "Install and start the service that owns the socket, and wait for it with `wait: { path: … }`";
    }
    "connection_hangs" {
        NoHandshake: "The connection to {the host} is never completed", "Look for a firewall or security group that drops the packets, a wrong address, a missing proxy, or a server that takes no more connections";
        NoAnswer: "The server at {that address} accepts the connection, but does not answer", "Look at that server; if small requests work and large ones hang, check the path MTU";
    }
    "connection_dropped" {
        Dropped: "The connection to {the server} closed before the response was complete", "Look at the log of that server or of a proxy in between, and check the port's protocol; if the fault is transient, `retries` helps";
    }
    "connection_failed" {
        Unreachable: "The step could not reach {a server}", "Check the address, the node's route and its proxy; without its quiet flag the program says more";
    }
    "certificate_untrusted" {
        IssuerUnknown: "The certificate of {the server} is not from a CA that is trusted here", "Add that CA to the node's trust store in an earlier step, and check that the server sends its intermediate certificates";
        NoTrustStore: "There are no CA certificates to check {the server} with", "Install ca-certificates in an earlier step, or correct the setting that names the CA file";
        OwnTrustStore: "The program does not use the node's CAs, which do vouch for {the server}", "Point it at the system's CA file, or correct its own setting, such as --cacert, PIP_CERT or REQUESTS_CA_BUNDLE";
        CertificateExpired: "The certificate of {the server} has expired", "Renew it; if the node's date in the evidence is wrong, set its clock instead";
        CertificateEarly: "The certificate of {the server} is not valid yet", "Set the node's clock, or wait for time sync before this step; if the node's clock is right, the issuer's was wrong";
        CertificateName: "The certificate of {the server} is for another name", "Use a name that the certificate has, or issue it again with this one in its subjectAltName";
    }
    "tls_failed" {
        NotTls: "The server at {that address} does not speak TLS", "Use http:// for that port, or the port that has TLS; a proxy's own address usually starts with http://";
        TlsRefused: "The TLS handshake with {the server} failed", "Check which TLS versions and ciphers both ends allow, and whether the server wants a client certificate";
        KeyMismatch: "A private key does not belong to its certificate", "Install the key and the certificate as a pair, with the server's own certificate first in its file";
    }
    "http_error" {
        HttpNotFound: "The server has nothing at {the URL}", "Check the URL, and the version and architecture in it; for a package, refresh the indexes first";
        HttpDenied: "The server refuses access to {the URL}", "Give valid credentials, or have this node's address allowed";
        HttpLimited: "The server rate-limits requests for {the URL}", "Sign in, use a mirror, or fetch it once with `download` and `via: operator`; `batch` and `retries` spread the requests";
        HttpFailed: "The server answers {the request} with an error", "Look at that server's log; if the fault is transient, `retries` helps";
        ProxyRefuses: "The proxy refuses the request for {the URL}", "Put valid credentials into the proxy's address, have the host allowed there, or add it to no_proxy";
        Redirected: "The server redirects {the URL}, and the step does not reach the final URL", "Follow redirects, as `curl -L` does, or use the final address; if they loop, fix the server";
    }
    "authentication_failed" {
        LoginRefused: "The credentials for {the server} were refused", "Check the user, and that the key, password or token is current and known to that server";
        WrongPassphrase: "The passphrase for {a key} is wrong", "Supply the passphrase that the key was encrypted with, in a secret";
        LoginMissing: "The step has no credentials for {the server}", "Give them in a secret, through `env` or a file; also check the address, since a private and a missing repository look alike";
    }
    "host_key_untrusted" {
        HostKey: "ssh does not trust the host key of {the server}", "Put its current key into the user's known_hosts in an earlier step, in place of any old one";
    }
    "port_in_use" {
        PortInUse: "The port {that it wants} is taken", "Stop the program that holds it, or use another port";
    }
    "address_unavailable" {
        AddressNotLocal: "The address {to listen on} is not one of the node's", "Use one of the node's own addresses, such as `node.facts.address`, or bring the interface up first";
    }
    "package_lock_held" {
        PackageLock: "Another process holds the package manager's lock", "Let it finish, with a longer `timeout` or `wait: { cloud_init: true }` first, or stop it; `package` steps wait for it by themselves";
    }
    "package_unknown" {
        PackageUnknown: "No repository offers the package {that is asked for}", "Check its name for this distribution, or add the repository that has it with a `repository` step";
        PackageListsEmpty: "The package lists have not been fetched, so {the package} is unknown", "Run `apt-get update` first, or use a `package` step, which does";
        VersionUnknown: "No repository offers that version of {the package}", "Ask for an available version, or add the repository that has this version";
    }
    "package_conflict" {
        PackageConflict: "The requested packages conflict with each other or with installed packages", "Add the repository that has what is missing, ask for compatible versions, or remove or release the package that blocks the install";
    }
    "package_database_broken" {
        PackageDatabase: "The package database is damaged, or an earlier install was interrupted", "Run `dpkg --configure -a` or `rpm --rebuilddb` in an earlier step";
    }
    "package_script_failed" {
        PackageScript: "The install script of {a package} failed", "Fix the error that the script printed, then install again; a half-installed package also fails every later install";
    }
    "repository_untrusted" {
        RepositoryInsecure: "The index {that it is given} is ignored, as it is plain HTTP", "Use its https:// address, or name it with --trusted-host";
        RepositoryKey: "The signature of {a repository or package} cannot be verified", "Install its current signing key where its definition looks for it; a `repository` step does both";
    }
    "repository_invalid" {
        RepositoryDefinition: "The definition of {a repository} is wrong", "Correct or remove it, as in /etc/apt/sources.list, sources.list.d or /etc/yum.repos.d; a `repository` step tests a definition before keeping it";
        RepositoryStale: "The index of {a repository} has expired, or has changed unexpectedly", "Use a mirror that is current; accept a renamed release with `apt-get update --allow-releaseinfo-change`";
    }
    "environment_managed" {
        EnvironmentManaged: "pip may not change what the system's package manager has installed", "Install into a virtual environment or with pipx, or use the distribution's package";
    }
    "checksum_mismatch" {
        Checksum: "The checksum of {a file} is not the one that is expected", "Check that the sum is for this version and architecture; if it is, the mirror or a proxy is serving different content";
    }
    "file_damaged" {
        NotWhatIsExpected: "The file {that it reads} is damaged, or not of the kind that is expected", "Check how it was fetched or made, and that the command's options fit its format; `curl -fL` fails on an error page";
        WebPage: "What was fetched as {a file} is a web page or an error message", "Check the URL, and fetch with `curl -fL` or a `download` step, which fail on an error and follow redirects";
    }
    "revision_unknown" {
        RevisionUnknown: "The repository has no branch, tag or commit {of that name}", "Check the name with `git ls-remote`; a clone with --depth lacks most of the history";
    }
    "git_conflict" {
        LocalChanges: "The working copy has changes or commits that git would have to overwrite", "Keep local files out of the clone, or reset it before you pull";
    }
    "command_not_found" {
        CommandNotFound: "The command {that it runs} is not on the node's PATH", "Install it in an earlier step, or give its full path; steps do not read a login shell's profile";
        ProgramMissing: "There is no program {at that path}", "Install it in an earlier step, or correct the path";
        CommandOffPath: "The command {that it runs} is installed, but not on the step's PATH", "Give its full path, set PATH in `env`, or use `login: true`; sudo uses its own PATH, secure_path";
    }
    "interpreter_missing" {
        InterpreterMissing: "The interpreter or loader {that a program names} is not on the node", "Install it, or change the script's first line; a program built for another C library needs a build for this one";
    }
    "windows_line_ends" {
        WindowsText: "The file {that it reads} was saved with Windows line endings or a byte order mark", "Save it with LF and no byte order mark, or send it with a `script` step, which converts it";
    }
    "wrong_architecture" {
        WrongArchitecture: "The program or package {that it uses} is not for this machine's architecture", "Fetch the build for this machine; `node.facts.arch` has its architecture";
    }
    "library_missing" {
        LibraryMissing: "The shared library {that a program needs} cannot be found", "Install the package that has it; if it is in a folder of its own, list that in /etc/ld.so.conf.d and run ldconfig";
        LibraryTooOld: "A program needs {a symbol or version}, which the node's libraries lack", "Use a build for this release of the distribution, or a static one";
        HeaderMissing: "The build needs {a library's development files}, which the node lacks", "Install that library's -dev or -devel package in an earlier step";
    }
    "module_missing" {
        ModuleMissing: "The module or plugin {that it imports} is not installed", "Install it in an earlier step, for the same interpreter and the same user";
    }
    "dependency_missing" {
        NoAcl: "Ansible cannot hand its files from one unprivileged user to another", "Install the package acl in an earlier step";
        DependencyMissing: "A program says that it needs {something else}, which is not installed", "Install that in an earlier step";
    }
    "version_unsupported" {
        VersionUnsupported: "A program's version is incompatible with something that it is used with", "Install the version that the message asks for, or pin the other component to a compatible version";
    }
    "program_crashed" {
        Crashed: "A program crashed", "Check that it is intact and built for this CPU and system; `coredumpctl` and `dmesg` on the node have more";
    }
    "broken_pipe" {
        BrokenPipe: "A command in a pipeline got a broken pipe when its reader exited early", "Steps run with `pipefail`, so `| head` or `| grep -q` can fail them; read all the input, or add `set +o pipefail`";
    }
    "check_failed" {
        CheckFailed: "A check in the step, {such as grep}, found nothing, which ended the step with no error message", "Steps stop at the first command that fails; if finding nothing is fine, put the check into an `if`, or add `|| true`";
    }
    "syntax_error" {
        SyntaxError: "A script has a syntax error", "Correct the line that is named; `bash -n` and shellcheck find such errors without running it";
        Unquoted: "The path {of a file} has a space, and the shell has split it there", "Put the path, or the variable that holds it, into double quotes";
        NeedsBash: "A script that needs bash was run by sh", "Run it with bash, or start it with #!/bin/bash";
    }
    "variable_unset" {
        VariableUnset: "The variable {that it reads} is not set", "Set it, as with the step's `env`; steps get a login's variables only with `login: true`";
    }
    "usage_error" {
        UsageError: "A program does not accept {its arguments}", "Compare them with the --help of the version on the node, and look for a variable that is empty or not quoted";
    }
    "config_invalid" {
        ProxySetting: "The proxy's address in {a setting} is malformed", "Write it as http://USER:PASSWORD@HOST:PORT, with an @ or a : in the password as %40 or %3A";
        ConfigInvalid: "A program refuses {its configuration}", "Correct the setting that the error names; `validate` on a `file` step tests a file before installing it";
    }
    "config_missing" {
        SettingMissing: "A program lacks a setting that it needs", "Set it for the step's user in an earlier step, or in `env`";
        GitIdentity: "git has no user name or email for the commit", "Set user.name and user.email with `git config --global` in an earlier step";
        NoKubeconfig: "kubectl has no kubeconfig, so it tries localhost:8080", "Set KUBECONFIG in the step's `env`, for example to /etc/kubernetes/admin.conf or /etc/rancher/k3s/k3s.yaml";
    }
    "input_needed" {
        InputNeeded: "A program wants an answer or a terminal, and a step has neither", "Pass its non-interactive flag, such as -y or --batch, or pipe the answer in; for sudo, take requiretty out of sudoers";
        SudoPassword: "sudo wants a password, and a step has nobody to type one", "Leave sudo out and use the step's `user`, since steps run as root, or give the account NOPASSWD with `sudo: true`";
        AsksForEver: "A script asks a question again and again, and a step has no input", "Pipe the answer in, or set the variable or the flag that answers the question";
        WaitsForInput: "A process waits for input from {a pipe or terminal}, and none arrives", "Pass its non-interactive flag, or first start the process that writes there";
    }
    "permission_denied" {
        PermissionDenied: "Access to {a file} is denied", "Change the owner or mode of the part of the path that denies access, or run the step as a user who has access";
        NotExecutable: "The file {that it runs} is not executable", "Give it `mode: \"0755\"`, or run it through its interpreter";
        NoExecMount: "The file {that it runs} is on a filesystem that is mounted noexec", "Put it elsewhere, for example by setting TMPDIR, or run it through its interpreter";
        Immutable: "The file {that it changes} is marked immutable or append-only", "Find out who has protected it, then clear the attribute with `chattr -i -a`";
        NoLoginShell: "The account {that it switches to} may not log in", "If it has expired, `chage -E -1` reactivates it; otherwise use the step's `user`, which needs no login shell, or give su a shell with -s /bin/sh";
        NeedsPrivilege: "The step lacks the privilege for what it does", "Run it as root, or give the user the right or the capability; a container may withhold some even from root";
    }
    "permissions_unsafe" {
        UnsafeRights: "A program refuses {a file} because of its owner or mode", "Make the program's user its owner, with a mode such as 0600 for a key or 0700 for a data folder";
    }
    "file_missing" {
        FileMissing: "There is no {such file or folder}", "Check the path, or create it in an earlier step; a relative path starts in the user's home, or in `cwd`";
        BrokenLink: "The symbolic link {on its path} is broken", "Create its target, or point it elsewhere with a `link` step";
    }
    "object_missing" {
        ObjectMissing: "A program does not find {something that the step names}", "Check the name, or create it in an earlier step and wait until it is there";
    }
    "already_exists" {
        AlreadyExists: "The name or path {that it creates} already exists", "Guard it with `creates` or `unless`, use an action that is safe to repeat, or remove what an earlier attempt left behind";
    }
    "wrong_file_type" {
        WrongFileType: "The step expects {a path} to be a file but it is a folder, or the other way round", "Check the path, or remove what is there in an earlier step";
    }
    "mounted_read_only" {
        MountedReadOnly: "The path {that it writes to} is on a read-only mount", "Write elsewhere, or mount it for writing; a unit's ProtectSystem and a container also make folders read-only";
    }
    "file_busy" {
        Busy: "Something else is using {the file or device}", "Stop what uses it first; a `file` step replaces a running program safely";
    }
    "disk_full" {
        DiskFull: "There is too little free space in {a filesystem}", "Free some space (`du -x` shows what uses it) or grow the disk; `require: { disk: … }` checks before a plan starts";
    }
    "inodes_exhausted" {
        NoInodes: "There are no inodes left in {a filesystem}", "Delete small files, which `du --inodes -x` finds, or recreate the filesystem with more inodes";
    }
    "limit_reached" {
        LimitReached: "The step has run into a limit on files, processes or memory", "Raise it, in limits.conf with `login: true`, in the unit or with `sysctl`, or have the step use less";
        StartLimit: "systemd refuses to start {a unit} again so soon", "Restart it once, after all its changes, with `restart_on`; `systemctl reset-failed` clears the count";
    }
    "io_error" {
        IoError: "The disk or the file server behind {a path} fails", "`dmesg` on the node has the errors; repair it, and mount it again";
    }
    "waiting_on_lock" {
        LockHeld: "Another process holds the lock on {a file}", "Let the holder finish, with a longer `timeout` or a `wait` first, or stop it";
    }
    "lock_left_behind" {
        StaleLock: "The lock file {that it wants} is there, and no process has it open", "If nothing else is using what it protects, remove the file; a program that was killed left it behind";
    }
    "runs_in_foreground" {
        RemoteCommand: "The command that ssh runs on {the other host} does not end", "If it leaves a process behind, redirect that process's output to a file, since ssh waits until the output is closed";
        Foreground: "The step runs {a program} in the foreground, and that never ends by itself", "Start a server with a `service` step, and leave out flags that follow a log, such as -f";
    }
    "pipe_held_open" {
        PipeHeld: "The step waits for the end of output that {a background process} keeps open", "Send that process's output to a file or to /dev/null, or start it with a `service` step";
    }
    "process_stopped" {
        Stopped: "The process {that it waits for} has been stopped", "Look for what sends it SIGSTOP, or for a debugger that holds it";
    }
    "mount_hangs" {
        MountHangs: "The filesystem {that it uses} does not answer", "Check the file server or the FUSE daemon behind it, or thaw it if it is frozen";
    }
    "mount_failed" {
        MountFailed: "The filesystem {that it wants} cannot be mounted", "Check the device, its type and its options; `dmesg` on the node has the kernel's reason";
    }
    "user_unknown" {
        UserUnknown: "The node has no user {of that name}", "Create it in an earlier step with `account`, or correct the name";
        GroupUnknown: "The node has no group {of that name}", "Create it in an earlier step with `group`, or install the package that creates it; the name may differ between distributions";
    }
    "service_unknown" {
        UnitUnknown: "The node has no unit {of that name}", "Check its name on this distribution, or install it in an earlier step";
    }
    "service_masked" {
        UnitMasked: "The unit {that it starts} is masked", "Find out who has masked it, then give the `service` step `masked: false`";
    }
    "systemd_unavailable" {
        NoSystemd: "The step cannot reach systemd", "Use a machine that boots with it; `systemctl --user` also needs lingering and XDG_RUNTIME_DIR";
    }
    "kernel_feature_missing" {
        KernelFeature: "The running kernel lacks {a module or setting}", "Load the module that provides it with `kernel_module`, or install this kernel's modules; after a kernel upgrade, reboot first";
    }
    "device_missing" {
        DeviceMissing: "The node has no device or interface {of that name}", "Use the name that this machine gives it, or a disk's label or ID; names differ between hypervisors";
    }
    "locale_missing" {
        LocaleMissing: "The locale {that is asked for} is not installed", "Generate it in an earlier step, or set LANG to C.UTF-8 in `env`";
    }
    "preflight_failed" {
        Preflight: "The machine fails the installer's check {of its requirements}", "Fix the problem that the check reports, in an earlier step; `kubeadm reset` cleans up after a failed attempt";
    }
    "clock_skew" {
        ClockBehind: "The node's clock is behind the date of {what it has fetched}", "Set the clock, or wait for time sync before this step; if the node's clock is right, the other side's is wrong";
    }
    "service_failed" {
        ServiceFailed: "The service {that it starts} would not start", "Fix the problem in its log, then run `dialhome retry`; `journalctl -u` on the node has more";
    }
    "service_hangs" {
        ServiceHangs: "The unit {that it waits for} never finishes starting or stopping", "Check that its `Type=` fits the program, since systemd waits for a fork, an exit or a notification, and look at what it is ordered after";
    }
    "unit_failed" {
        UnitFailed: "The unit {of a service} has failed", "`journalctl -u` on the node has its log; `systemctl reset-failed` clears one that does not matter";
    }
    "unit_restarting" {
        UnitRestarting: "The unit {of a service} keeps restarting", "`journalctl -u` on the node has its log";
    }
}
