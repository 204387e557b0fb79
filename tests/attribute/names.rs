//! Which lock a call takes.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use axum::extract::Path;
use lock_core::{LockError, redission_lock};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::{get_lock_name, is_locked, run_with_memory_client};

#[redission_lock]
async fn lock_one_argument(a: &str) -> String {
    get_lock_name()
}

#[redission_lock]
async fn lock_two_arguments(a: &str, b: &str) -> String {
    get_lock_name()
}

#[redission_lock(param = -1)]
async fn lock_three_arguments(a: &str, b: &str, c: &str) -> String {
    get_lock_name()
}

struct Order {
    id: u64,
    r#type: &'static str,
    position: (u8, u8),
}

struct Shop {
    name: String,
}

impl Shop {
    #[redission_lock(param = 2)]
    async fn lock_second_argument(&self, _order: &Order, item: u32) -> String {
        get_lock_name()
    }

    #[redission_lock(key = "{self.name}/{order.id}/{order.type}/{order.r#type}/{order.position.1}/{ref}")]
    async fn lock_field_paths(&self, order: &Order, r#ref: char) -> String {
        get_lock_name()
    }

    #[redission_lock]
    async fn r#loop(&self) -> String {
        get_lock_name()
    }
}

#[tokio::test]
async fn derived_name_is_prefix_and_arguments() {
    run_with_memory_client(async |_| {
        assert_eq!(lock_one_argument(r"user:7\").await.unwrap(), r"lock:user:7\");
        assert_eq!(lock_one_argument("").await.unwrap(), "lock:");
        assert_eq!(lock_two_arguments("alice", "30").await.unwrap(), "lock:alice:30");
        assert_eq!(lock_two_arguments("a:b", "c").await.unwrap(), r"lock:a\:b:c");
        assert_eq!(lock_two_arguments("a", "b:c").await.unwrap(), r"lock:a:b\:c");
        assert_eq!(lock_three_arguments(r"\", "", "锁").await.unwrap(), r"lock:\\::锁");
    })
    .await;
}

#[tokio::test]
async fn methods_do_not_count_self_and_may_name_its_fields() {
    let shop = Shop { name: "north".into() };
    let order = Order { id: 7, r#type: "gift", position: (1, 2) };
    run_with_memory_client(async |_| {
        assert_eq!(shop.lock_second_argument(&order, 9).await.unwrap(), "lock:9");
        assert_eq!(shop.lock_field_paths(&order, 'x').await.unwrap(), "north/7/gift/gift/2/x");
        assert_eq!(shop.r#loop().await.unwrap(), "lock:attribute::names::loop");
    })
    .await;
}

#[tokio::test]
async fn key_is_used_verbatim() {
    const NAME: &str = "not:{a}:template";

    #[redission_lock(key = "{{user:{id}}}:{id}")]
    async fn lock_with_braces(id: &str) -> String {
        get_lock_name()
    }
    #[redission_lock(key = format!("user:{id:04}"))]
    async fn lock_formatted(id: u32) -> String {
        get_lock_name()
    }
    #[redission_lock(key = NAME)]
    async fn lock_constant() -> String {
        get_lock_name()
    }
    #[redission_lock(key = text[..2])]
    async fn lock_unsized_part(text: String) -> (String, String) {
        (get_lock_name(), text)
    }

    run_with_memory_client(async |_| {
        assert_eq!(lock_with_braces("a:{b}").await.unwrap(), "{user:a:{b}}:a:{b}");
        assert_eq!(lock_formatted(7).await.unwrap(), "user:0007");
        assert_eq!(lock_constant().await.unwrap(), NAME);
        assert_eq!(lock_unsized_part("abc".into()).await.unwrap(), ("ab".into(), "abc".into()));
    })
    .await;
}

#[tokio::test]
async fn destructured_arguments_name_locks_whole_or_by_their_variables() {
    struct Id(u32);
    impl fmt::Display for Id {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "id-{}", self.0)
        }
    }

    #[redission_lock]
    async fn lock_whole_argument(Id(number): Id, _: u8) -> (String, u32) {
        (get_lock_name(), number)
    }
    #[redission_lock(key = "{id}:{text}:{copy}")]
    async fn lock_variables(Order { id, .. }: &Order, (mut text, _): (String, u8), &copy: &u8) -> String {
        text.push('!');
        get_lock_name() + " " + &text
    }

    let order = Order { id: 7, r#type: "", position: (0, 0) };
    run_with_memory_client(async |_| {
        assert_eq!(lock_whole_argument(Id(1), 2).await.unwrap(), ("lock:id-1:2".into(), 1));
        assert_eq!(lock_variables(&order, ("a".into(), 0), &3).await.unwrap(), "7:a:3 a!");
    })
    .await;
}

#[tokio::test]
async fn an_argument_that_is_configured_out_is_not_part_of_the_name() {
    #[redission_lock]
    async fn lock_configured_arguments(
        #[cfg(false)] absent: Missing,
        #[cfg(test)] present: &str,
        #[cfg(false)] _: u8,
    ) -> String {
        get_lock_name()
    }
    run_with_memory_client(async |_| assert_eq!(lock_configured_arguments("a:b").await.unwrap(), "lock:a:b"))
        .await;
}

#[tokio::test]
async fn options_may_come_from_a_declarative_macro() {
    macro_rules! locked {
        ($name:ident, $key:expr, $wait:expr, $output:ty) => {
            #[redission_lock(key = $key, wait = $wait)]
            async fn $name(id: u32) -> $output {
                Ok(get_lock_name())
            }
        };
    }
    locked!(generated, "order:{id}", 1, Result<String, LockError>);
    run_with_memory_client(async |_| assert_eq!(generated(7).await.unwrap(), "order:7")).await;
}

#[tokio::test]
async fn keys_takes_written_lists_collections_and_iterators() {
    async fn list_locked_names() -> Vec<&'static str> {
        let client = lock_core::default_client().unwrap();
        let mut locked_names = Vec::new();
        for name in ["n:1", "n:2", "n:3"] {
            locked_names.extend(is_locked(&client, name).await.then_some(name));
        }
        locked_names
    }
    #[redission_lock(keys = ["n:{a}", format!("n:{b}")])]
    async fn lock_array(a: u8, b: u8) -> Vec<&'static str> {
        list_locked_names().await
    }
    #[redission_lock(keys = &["n:{a}"])]
    async fn lock_slice(a: u8) -> Vec<&'static str> {
        list_locked_names().await
    }
    #[redission_lock(keys = vec!["n:{a}", &"n:{b}"])]
    async fn lock_vec_literal(a: u8, b: u8) -> Vec<&'static str> {
        list_locked_names().await
    }
    #[redission_lock(keys = names)]
    async fn lock_owned_set(names: BTreeSet<String>) -> (Vec<&'static str>, usize) {
        (list_locked_names().await, names.len())
    }
    #[redission_lock(keys = names)]
    async fn lock_borrowed_slice(names: &[&str]) -> Vec<&'static str> {
        list_locked_names().await
    }
    #[redission_lock(keys = ids.iter().map(|id| format!("n:{id}")))]
    async fn lock_mapped(ids: Vec<u8>) -> Vec<&'static str> {
        list_locked_names().await
    }

    run_with_memory_client(async |_| {
        assert_eq!(lock_array(3, 1).await.unwrap(), ["n:1", "n:3"]);
        assert_eq!(lock_array(2, 2).await.unwrap(), ["n:2"]);
        assert_eq!(lock_slice(2).await.unwrap(), ["n:2"]);
        assert_eq!(lock_vec_literal(1, 2).await.unwrap(), ["n:1", "n:2"]);
        assert_eq!(lock_owned_set(["n:3".to_owned()].into()).await.unwrap(), (vec!["n:3"], 1));
        assert_eq!(lock_borrowed_slice(&["n:2", "n:3"]).await.unwrap(), ["n:2", "n:3"]);
        assert_eq!(lock_mapped(vec![1, 2, 3]).await.unwrap(), ["n:1", "n:2", "n:3"]);
        assert!(matches!(lock_borrowed_slice(&[]).await, Err(LockError::Invalid { .. })));
    })
    .await;
}

#[tokio::test]
async fn empty_or_oversized_computed_name_is_invalid() {
    #[redission_lock(key = "{name}")]
    async fn lock_name(name: &str) {}

    run_with_memory_client(async |_| {
        assert!(matches!(lock_name("").await, Err(LockError::Invalid { .. })));
        assert!(lock_name(&"x".repeat(16 * 1024)).await.is_ok());
        assert!(matches!(lock_name(&"x".repeat(16 * 1024 + 1)).await, Err(LockError::Invalid { .. })));
    })
    .await;
}

/// Each option is copied from a hint in `misuse/rustc_errors/param_hints.stderr`.
#[tokio::test]
async fn suggested_keys_compile_and_match_derived_names() {
    #[redission_lock(key = "lock:{id}")]
    async fn lock_pattern(Path(id): Path<u64>) -> String {
        get_lock_name()
    }
    #[redission_lock(key = format!("lock:{}", *id))]
    async fn lock_extractor(id: Path<u64>) -> String {
        get_lock_name()
    }
    #[redission_lock(key = id.as_ref().map_or("lock:none".to_owned(), |value| format!("lock:{value}")))]
    async fn lock_option(id: Option<u64>) -> String {
        get_lock_name()
    }
    #[redission_lock(keys = ids.iter().map(|element| format!("lock:{element}")))]
    async fn lock_vector(ids: Vec<u64>) -> String {
        get_lock_name()
    }
    #[redission_lock(key = format!("lock:{}", file.display()))]
    async fn lock_file(file: &std::path::Path) -> String {
        get_lock_name()
    }

    run_with_memory_client(async |_| {
        let expected = lock_one_argument("7").await.unwrap();
        assert_eq!(lock_pattern(Path(7)).await.unwrap(), expected);
        assert_eq!(lock_extractor(Path(7)).await.unwrap(), expected);
        assert_eq!(lock_option(Some(7)).await.unwrap(), expected);
        assert_eq!(lock_option(None).await.unwrap(), "lock:none");
        assert_eq!(lock_vector(vec![7]).await.unwrap(), expected);
        assert_eq!(lock_file("7".as_ref()).await.unwrap(), expected);
    })
    .await;
}

/// Short strings of separators and escapes, so that each batch has many near collisions.
fn generate_special_text() -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(&[':', '\\', 'a', '锁']), 0..=2).prop_map(String::from_iter)
}

proptest! {
    #![proptest_config(Config {
        cases: 16,
        max_shrink_iters: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn derived_names_never_collide(
        calls in prop::collection::btree_set(prop::collection::vec(generate_special_text(), 2..=3), 2..400),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(run_with_memory_client(async |_| {
            let mut callers = HashMap::new();
            for call in &calls {
                let name = match call.as_slice() {
                    [a, b] => lock_two_arguments(a, b).await,
                    all => lock_three_arguments(&all[0], &all[1], &all[2]).await,
                };
                assert_eq!(callers.insert(name.unwrap(), call), None, "{call:?} has the same name");
            }
        }));
    }
}
