names: ['ball', 'brick']
