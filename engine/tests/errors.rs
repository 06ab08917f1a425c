//! What the macro says of wrong rules. It stands here because this crate is quick to check a second time.

#[test]
fn mistakes_are_compile_errors_on_the_authors_token() {
    trybuild::TestCases::new().compile_fail("tests/errors/*.rs");
}
