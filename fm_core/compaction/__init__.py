"""Knowledge distillation: train one small FM, the student, to predict as Gibbs draws do."""
