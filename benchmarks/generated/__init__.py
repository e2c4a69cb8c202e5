"""Seeded streams for regimes that the data directory does not cover."""

from functools import partial

from benchmarks.generated import many_classes, numeric_tasks, text_tasks

# Each takes a function that reads a source stream by name, and returns the rows.
GENERATORS = {
    "inboxes_tweets": partial(text_tasks.generate_inboxes, source="airline"),
    "inboxes_reviews": partial(text_tasks.generate_inboxes, source="sentiment"),
    "schools": lambda _: numeric_tasks.generate_schools(positive_share=0.5, slope_std=0.1),
    "schools_varied": lambda _: numeric_tasks.generate_schools(positive_share=0.3, slope_std=0.3),
    "sentences_mixed": text_tasks.generate_mixed_sentences,
    "sentences_products": text_tasks.generate_product_sentences,
    **{
        f"classes{class_count}": partial(many_classes.generate_classes, class_count=class_count)
        for class_count in (10, 100, 1000)
    },
}
