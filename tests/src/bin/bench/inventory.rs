//! The inventory of a large fleet: its room in the database, and how long a lookup takes.

use std::path::Path;
use std::time::Duration;

use dialhome_tests::simulated::{Order, packages};
use dialhome_tests::wait::wait_until_within;

use crate::fleet::Fleet;
use crate::measure::{race, resident_kib, time, time_of};
use crate::options::Options;
use crate::table::Figure;

const ONE: &str = "libpackage0750-common";

pub fn run(build: &Path, options: &Options) -> Vec<Figure> {
    let mut fleet = match options.postgres {
        true => Fleet::on_postgres(build, options.nodes, 1),
        false => Fleet::on_sqlite(build, options.nodes),
    };
    fleet.join();
    fleet.load.order(Order::OfferPackages);
    let server = fleet.server();
    let storing = time(|| {
        wait_until_within(Duration::from_secs(3600), "every list is stored", || {
            std::thread::sleep(Duration::from_secs(2));
            // The image's list lacks this package.
            let own = server.api().list(&format!(
                "/v1/inventory/packages?limit=20000&name={}",
                packages::OWN
            ));
            own.len() == options.nodes as usize
        })
    });
    let listed = server
        .cli(&["inventory", "packages", "--name", ONE, "--json"])
        .ok()
        .json();
    assert_eq!(listed.as_array().unwrap().len(), options.nodes as usize);
    let mut figures = vec![
        Figure::time("storing all lists", storing),
        Figure::new(
            "the whole database then",
            database_bytes(&fleet) / 1e6,
            "MB",
        ),
        Figure::new(
            "the server's memory then",
            resident_kib(server.pid()) / 1024.0,
            "MiB",
        ),
    ];
    let lookup =
        |args: &[&str]| time_of(server.cli_command(&[&["inventory", "packages"], args].concat()));
    figures.extend(race(
        11,
        &[
            ("one package on all nodes", &|| lookup(&["--name", ONE])),
            ("the same by a pattern", &|| lookup(&["--name", "*0750*"])),
            ("the same by a label", &|| {
                lookup(&["role=load", "--name", ONE])
            }),
            ("all packages of one node", &|| lookup(&["load7"])),
        ],
    ));
    figures
}

fn database_bytes(fleet: &Fleet) -> f64 {
    if let Some(postgres) = &fleet.postgres {
        return postgres
            .sql("SELECT pg_database_size(current_database())")
            .trim()
            .parse()
            .unwrap();
    }
    let database = rusqlite::Connection::open(fleet.server().data_dir.join("dialhome.db")).unwrap();
    let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    database.query_row(size, [], |row| row.get(0)).unwrap()
}
