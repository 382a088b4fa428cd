/* The agent aborts on a panic, so nothing unwinds its stack. */
SECTIONS {
  /DISCARD/ : { *(.eh_frame .gcc_except_table .gcc_except_table.* .gnu.warning.*) }
} INSERT AFTER .text;

/* Under RUST_BACKTRACE every error takes a backtrace, which would abort without the tables.
   Any function that ignores its arguments gives an empty one. */
_Unwind_Backtrace = sched_yield;
