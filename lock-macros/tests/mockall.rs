//! The two forms that the manual gives for `#[mockall::automock]`.

use lock_core::{Client, LockError, redission_lock};

struct Bank;

#[cfg_attr(test, mockall::automock)]
impl Bank {
    #[cfg_attr(not(test), lock_core::redission_lock(param = 1))]
    async fn withdraw(&self, account: u64) -> Result<u64, LockError> {
        Ok(account)
    }
}

#[cfg_attr(test, mockall::automock)]
trait Account {
    async fn get_lock_name(&self, id: u64) -> Result<String, LockError>;

    #[cfg_attr(not(test), lock_core::redission_lock(param = 1))]
    async fn close_account(&self, id: u64) -> Result<u64, LockError> {
        Ok(id)
    }
}

impl Account for Bank {
    #[redission_lock(param = 1)]
    async fn get_lock_name(&self, id: u64) -> Result<String, LockError> {
        Ok(lock_core::current().unwrap().name().to_owned())
    }
}

#[tokio::test]
async fn inherent_and_default_methods_with_cfg_attr_can_be_mocked() {
    let mut bank = MockBank::new();
    bank.expect_withdraw().returning(|_| Ok(0));
    assert_eq!(bank.withdraw(7).await.unwrap(), 0);
    assert_eq!(Bank.withdraw(7).await.unwrap(), 7);

    let mut account = MockAccount::new();
    account.expect_close_account().returning(|_| Ok(0));
    assert_eq!(account.close_account(7).await.unwrap(), 0);
}

#[tokio::test]
async fn implementation_of_a_mocked_trait_is_locked() {
    assert_eq!(Client::memory().scope(Bank.get_lock_name(7)).await.unwrap(), "lock:7");
}
