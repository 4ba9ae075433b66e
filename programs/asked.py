from programs.query import lettered as lettered
