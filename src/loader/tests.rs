use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use rowtide_core::topic::{Audit, OffsetKind, TopicFacts, TopicRead, TopicReader};
use rowtide_core::warehouse::{
    Batch, Change, Destination, LoaderRun, Progress, RowSchema, RunOutcome, Warehouse,
};
use rowtide_core::{Entries, Layout, ReadMode, Result, StateStore, TableSchema};
use tokio_util::sync::CancellationToken;

use super::supervisor::Loader;
use crate::config::Config;
use crate::http::Monitored;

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

/// Stands for the servers that a task does not reach before it has found its topic.
struct Unused;

#[async_trait]
impl TopicReader for Unused {
    async fn describe(&self, _: &str) -> Result<Option<TopicFacts>> {
        unreachable!()
    }

    async fn id(&self, _: &str) -> Result<Option<String>> {
        unreachable!()
    }

    async fn is_operation_topic(&self, _: &str) -> Result<bool> {
        unreachable!()
    }

    async fn schema(&self, _: &str) -> Result<Arc<RowSchema>> {
        unreachable!()
    }

    async fn offsets(&self, _: &str, _: i32, _: OffsetKind) -> Result<Vec<i64>> {
        unreachable!()
    }

    fn read(&self, _: TopicRead) -> BoxStream<'static, Result<Batch>> {
        unreachable!()
    }

    async fn why_unverifiable(&self, _: &Layout) -> Result<Option<String>> {
        unreachable!()
    }

    async fn audit(
        &self,
        _: Arc<TableSchema>,
        _: &str,
        _: &Layout,
        _: bool,
    ) -> Result<Box<dyn Audit>> {
        unreachable!()
    }
}

#[async_trait]
impl Warehouse for Unused {
    async fn check(&self) -> Result<()> {
        unreachable!()
    }

    async fn check_table(&self, _: &Destination, _: &RowSchema) -> Result<Vec<String>> {
        unreachable!()
    }

    async fn begin(&self, _: &Destination, _: &str) -> Result<LoaderRun> {
        unreachable!()
    }

    async fn reread(&self, _: &Destination, _: i64) -> Result<LoaderRun> {
        unreachable!()
    }

    async fn apply(
        &self,
        _: &Destination,
        _: &LoaderRun,
        _: &RowSchema,
        _: Vec<Change>,
        _: &mut Progress,
    ) -> Result<u64> {
        unreachable!()
    }

    async fn end(&self, _: &Destination, _: i64, _: RunOutcome<'_>) -> Result<()> {
        unreachable!()
    }
}

#[tokio::test]
async fn a_table_whose_task_panics_is_stopped_and_shown() {
    let config: Config = toml::from_str(
        "name = 'hr'
         [warehouse]
         url = 'postgres://loader@127.0.0.1/dw'
         tables = [{ source = 'dbo.t', target = 'dw.t' }]",
    )
    .unwrap();
    let engine = config.warehouse.options().unwrap().engine;
    let tables = config.warehouse.required_tables(engine).unwrap();
    let (reader, store, warehouse) = (Box::new(Unused), Arc::new(PanickingStore), Arc::new(Unused));
    let mut loader = Loader::new(&config, tables, reader, store, warehouse, false);
    let task = loader.tasks.remove(0);

    let error = task.run(CancellationToken::new()).await.unwrap_err();

    assert!(error.message.starts_with("internal error: a planted bug"));
    assert_eq!(loader.status.problems(), [format!("dw.t stopped: {error}")]);
}
