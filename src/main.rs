#[global_allocator]
static ALLOCATOR: pipit::runtime::Allocator = pipit::runtime::Allocator;

fn main() -> std::process::ExitCode {
    pipit::cli::main()
}
