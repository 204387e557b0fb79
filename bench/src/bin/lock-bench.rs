fn main() -> anyhow::Result<()> {
    lock_bench::run_command_line()
}
