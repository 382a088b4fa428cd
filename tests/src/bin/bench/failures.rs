//! What the look for a cause adds to the time until a failure is reported.

use std::net::TcpListener;
use std::path::Path;

use dialhome_tests::Server;
use dialhome_tests::helper::free_port;

use crate::measure::{race, time};
use crate::table::Figure;

pub fn run(build: &Path) -> Vec<Figure> {
    let server = Server::from_programs(build).launch();
    let _agent = server.join("n1");
    // It accepts connections and never answers, so the probe of its certificate hangs.
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let hanging = format!(
        "printf 'Get %s: x509: certificate signed by unknown authority' https://{}/ >&2; exit 1",
        mute.local_addr().unwrap()
    );
    let refused = format!("curl -sS --noproxy '*' http://127.0.0.1:{}/", free_port());
    let fail =
        |args: &[&str]| time(|| assert_ne!(server.cli(&[&["run", "n1"], args].concat()).code, 0));
    race(
        11,
        &[
            ("exit 1", &|| fail(&["--", "exit 1"])),
            ("curl to a closed port", &|| fail(&["--", &refused])),
            ("a time-out of 1 s", &|| {
                fail(&["--timeout", "1s", "--", "sleep 60"])
            }),
            ("a failure whose probe hangs", &|| fail(&["--", &hanging])),
        ],
    )
}
