use async_trait::async_trait;
use rowtide_core::{Entries, ReadMode, StateStore};
use rowtide_rig::ClosedPort;

use super::*;
use crate::http::Subject;

struct PanickingStore;

#[async_trait]
impl StateStore for PanickingStore {
    async fn checkpoints(&self, _: ReadMode) -> Result<Entries> {
        panic!("a planted bug")
    }

    async fn create(&self) -> Result<()> {
        unreachable!("the loader only reads")
    }

    async fn save(&self, _: Entries) -> Result<()> {
        unreachable!("the loader only reads")
    }

    async fn messages(&self) -> Result<Entries> {
        unreachable!("the loader reads only checkpoints")
    }

    async fn post(&self, _: Entries) -> Result<Entries> {
        unreachable!("the loader only reads")
    }
}

#[tokio::test]
async fn a_table_whose_task_panics_is_stopped_and_shown() {
    let closed = ClosedPort::reserve();
    let address = closed.address();
    let config: Config = toml::from_str(&format!(
        "name = 'hr'
         kafka = {{ brokers = '{address}', schema_registry = 'http://{address}' }}
         [warehouse]
         url = 'postgres://loader@{address}/dw'
         tables = [{{ source = 'dbo.t', target = 'dw.t' }}]"
    ))
    .unwrap();
    let options = config.warehouse.options().unwrap();
    let mut tables = config.warehouse.required_tables(options.engine).unwrap();
    let board = Board::new(&config, &tables);
    let shared = Shared {
        events: connect::kafka(&config).unwrap().topic_reader().unwrap(),
        directory: Directory::new(config.name.clone(), Arc::new(PanickingStore)),
        warehouse: rowtide_warehouse::open(options).unwrap(),
        turns: Permits::new(1),
        once: false,
        poll_interval: config.warehouse.poll_interval,
        batch_bytes: config.warehouse.batch_bytes,
    };
    let loader = TableLoader::new(shared.into(), tables.remove(0), board.tiles[0].1.clone());

    let error = loader.run(CancellationToken::new()).await.unwrap_err();

    assert!(error.message.starts_with("internal error: a planted bug"));
    assert_eq!(board.problems(), [format!("dw.t stopped: {error}")]);
}
