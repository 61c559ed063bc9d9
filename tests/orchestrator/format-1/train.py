def train(run):
    run.log(epoch=1, val_loss=0.5)
    return {"loss": run.seed / run.params["x"]}
