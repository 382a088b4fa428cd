//! Any plan is refused with a reason, or renders. Bytes after the first 0x01 are its files.

#![no_main]

use dialhome_shared::id::Blob;
use dialhome_shared::limits::Limits;
use dialhome_shared::plan::{self, Files, RenderInputs, Source, Vars};
use dialhome_shared::step::{Status, Verdict};

struct EveryFile<'a>(&'a [u8]);

impl Files for EveryFile<'_> {
    fn blob(&mut self, _: &str) -> Result<Blob, String> {
        Ok(Blob::of(self.0))
    }

    fn bytes(&mut self, _: &str) -> Result<Vec<u8>, String> {
        Ok(self.0.to_vec())
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(2, |byte| *byte == 1);
    let bytes = parts.next().unwrap_or_default(); let file = parts.next().unwrap_or_default();
    let limits = Limits::default();
    match plan::check(Source { file: "plan.yaml", bytes }, None, &mut EveryFile(file), &limits) {
        Ok(plan) => {
            let steps = (0..plan.steps.len() as u32).map(|place| (place, Verdict::new(Status::Succeeded, ""))).collect();
            let inputs = RenderInputs { vars: Vars::new(plan.vars.clone()).into(), steps, ..RenderInputs::default() };
            for step in &plan.steps {
                step.render(&inputs, &limits);
                step.preview(&inputs, false, &limits);
            }
        }
        Err(errors) => {
            assert!((1..=plan::MAX_ERRORS).contains(&errors.len()));
            assert!(errors.iter().all(|error| error.to_string().lines().count() == 3));
        }
    }
});
