"""Terms in; loop nests out, with what each computes, stores and sums. All targets render these."""
