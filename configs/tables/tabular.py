_base_ = '_all-methods.py'

title = 'Every method on feature vectors with real candidate sets'
note = 'Each seed is another random split into training and test samples.'

columns = [
    dict(
        name=name,
        config=f'../proden/proden_mlp_{name.lower()}.py',
        follow_seed=['train_dataloader.dataset.dataset.trial', 'test_dataloader.dataset.trial'],
    )
    for name in ['Lost', 'MSRCv2', 'BirdSong']
]
