//! The `dialhome-server` program.

mod allocator;

#[global_allocator]
static ALLOCATOR: allocator::BySize = allocator::BySize;

fn main() -> std::process::ExitCode {
    allocator::use_one_arena();
    allocator::keep_trimming();
    dialhome_server::main()
}
