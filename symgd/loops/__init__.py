"""Terms in; loop nests out, with what each computes, stores and sums. Every target renders these."""
