_family_: dag
