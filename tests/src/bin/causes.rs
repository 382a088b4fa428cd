//! Stages cases.

use std::path::PathBuf;

use dialhome_tests::causes::{Case, Stager};

fn main() {
    let mut stager = Stager::start("kubernetes-69d7c9f06561");
    let mut bad = 0;
    for path in std::env::args().skip(1).map(PathBuf::from) {
        for case in Case::all_in(&path) {
            let began = std::time::Instant::now();
            let broken = stager.node(&case, &case.broken).run(&case.step);
            let healthy = stager
                .node(&case, &case.healthy)
                .run(case.healthy_step.as_ref().unwrap_or(&case.step));
            let is_staged = ["failed", "timed_out"]
                .contains(&broken.step["status"].as_str().unwrap())
                && healthy.step["status"] == "succeeded";
            bad += i32::from(!is_staged);
            println!(
                "=== {} {} in {:.1?}",
                case.name(),
                if is_staged {
                    "is staged"
                } else {
                    "IS NOT STAGED"
                },
                began.elapsed()
            );
            println!(
                "broken: {} {}\n{}",
                broken.step["status"], broken.step["message"], broken.output
            );
            println!(
                "healthy: {} {}",
                healthy.step["status"], healthy.step["message"]
            );
            if !is_staged {
                println!("{}", healthy.output);
            }
        }
    }
    std::process::exit(bad.min(1));
}
